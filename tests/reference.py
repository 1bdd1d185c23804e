"""Plain NumPy twins of the kernels, in float64, written from the formulas."""

import numpy as np


def list_windows(windows, count, sharing):
    """(centre, the other positions, negatives, document) for each window, as slots."""
    for w in range(count):
        centre, end = windows.centres[w], (w // sharing.windows + 1) * sum(sharing)
        others = [windows.kept[i] for i in range(windows.starts[w], windows.stops[w]) if i != centre]
        negatives = windows.outputs[end - sharing.draws : end]
        yield windows.kept[centre], np.array(others, int), negatives.astype(int), windows.documents[w]


def skip_gram_step(words, word_sums, context, context_sums, inputs, outputs, terms, rate):
    """One mini-batch of AdaGrad with one sum a row. A term is (place in inputs, place in outputs, label).

    Returns the loss.
    """
    x, y, loss = words[inputs], context[outputs], 0
    errors, squares, magnitudes = np.zeros((3, len(inputs), len(outputs)))
    for j, i, label in terms:
        score = x[j] @ y[i]
        error = label - 1 / (1 + np.exp(-score))
        errors[j, i] += error
        squares[j, i] += error**2
        magnitudes[j, i] += abs(error)
        loss += np.logaddexp(0, -score if label else score)
    for j, (slot, gradient) in enumerate(zip(inputs, errors @ y, strict=True)):
        x[j] = words[slot]  # a word that is in the batch twice has moved by its second turn
        word_sums[slot] += squares[j].sum()
        words[slot] += rate / (np.sqrt(word_sums[slot]) + rate * magnitudes[j].sum()) * gradient
    for i, (slot, gradient) in enumerate(zip(outputs, errors.T @ x, strict=True)):
        context_sums[slot] += squares[:, i].sum()
        context[slot] += rate / (np.sqrt(context_sums[slot]) + rate * magnitudes[:, i].sum()) * gradient
    return loss


def skip_gram(tables, windows, count, sharing, tile, rates):
    """Lists every pair's terms, one by one, and takes a step for each `tile` of a group's outputs. Returns the loss."""
    listed, loss = list(list_windows(windows, count, sharing)), 0
    for first in range(0, count, sharing.windows):
        group = range(first, min(first + sharing.windows, count))
        low, high = min(windows.starts[group]), max(windows.stops[group])
        centres = [listed[min(first + g, count - 1)][0] for g in range(sharing.windows)]
        outputs = np.array([*centres, *listed[first][2]])
        terms = [
            (at - low, i, i < sharing.windows)
            for w in group
            for at in range(windows.starts[w], windows.stops[w])
            if at != windows.centres[w]
            for i in (w - first, *range(sharing.windows, len(outputs)))
        ]
        rate = rates[0] + (rates[1] - rates[0]) * first / count
        for start in range(0, len(outputs), tile):
            here = [(j, i - start, label) for j, i, label in terms if start <= i < start + tile]
            loss += skip_gram_step(*tables, windows.kept[low:high], outputs[start : start + tile], here, rate)
    return loss


def triplet_loss(anchor, positive, negative, margin):
    return max(0.0, margin - anchor @ positive + anchor @ negative)


def triplet_gradients(anchor, positive, negative):
    """Euclidean gradients of an active triplet, for its anchor, positive and negative."""
    return negative - positive, -anchor, anchor


def riemannian_descent(x, gradient, gradient_norm):
    """The direction of Equation 7, before the rate and the retraction."""
    return -(1 + x @ gradient / gradient_norm) * (gradient - (x @ gradient) * x)


def spherical_step(words, anchors, anchor, positives, negatives, margin, word_rate, anchor_rate):
    """Every triplet from the same starting point, then one retraction a row. Returns the loss."""
    a, loss = anchors[anchor].copy(), 0.0
    anchor_move, word_moves = np.zeros_like(a), np.zeros_like(words)
    for p in positives:
        for n in negatives:
            if (this_loss := triplet_loss(a, words[p], words[n], margin)) > 0:
                for_anchor, for_positive, for_negative = triplet_gradients(a, words[p], words[n])
                anchor_move += riemannian_descent(a, for_anchor, np.sqrt(2))
                word_moves[p] += riemannian_descent(words[p], for_positive, 1)
                word_moves[n] += riemannian_descent(words[n], for_negative, 1)
                loss += this_loss
    words += word_rate * word_moves
    anchors[anchor] += anchor_rate * anchor_move
    for table in (words, anchors):
        table[:] /= np.linalg.norm(table, axis=1, keepdims=True)
    return loss


def phi(x):
    return -np.expm1(-x) / x


def curvature_merge(row, before, changes, gains, moment, rate):
    """One skip-gram row after a round in which worker i added changes[i] to it, and gains[i] to its sum."""
    distances = np.sqrt(before + gains) - np.sqrt(before)
    workers = distances.sum() ** 2 / (distances**2).sum()
    one, together = distances.sum() / workers, np.sqrt(before + gains.sum()) - np.sqrt(before)
    eigenvalues, eigenvectors = np.linalg.eigh(moment)
    curvatures = 2 * rate * eigenvalues
    shares = min(1, together / (workers * one)) * phi(curvatures * together) / phi(curvatures * one)
    return row + eigenvectors @ (shares * (eigenvectors.T @ changes.sum(axis=0)))
