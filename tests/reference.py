"""Plain NumPy twins of the kernels, in float64, written from the formulas."""

import numpy as np


def list_windows(windows, count, draws):
    """(centre, the other positions, negatives, document) for each window, as slots."""
    for w in range(count):
        centre = windows.centres[w]
        others = [windows.kept[i] for i in range(windows.starts[w], windows.stops[w]) if i != centre]
        negatives = windows.outputs[w * (1 + draws) + 1 : (w + 1) * (1 + draws)]
        yield windows.kept[centre], np.array(others, int), negatives.astype(int), windows.documents[w]


def skip_gram_step(words, word_sums, context, context_sums, inputs, outputs, labels, rate):
    """One mini-batch of AdaGrad with one sum a row. Returns the loss."""
    x, y = words[inputs], context[outputs]
    scores = x @ y.T
    errors = labels - 1 / (1 + np.exp(-scores))
    for j, (slot, row_errors, gradient) in enumerate(zip(inputs, errors, errors @ y, strict=True)):
        x[j] = words[slot]  # a word that is in the window twice has moved by its second turn
        word_sums[slot] += (row_errors**2).sum()
        words[slot] += rate / np.sqrt(word_sums[slot]) * gradient
    for slot, row_errors, gradient in zip(outputs, errors.T, errors.T @ x, strict=True):
        context_sums[slot] += (row_errors**2).sum()
        context[slot] += rate / np.sqrt(context_sums[slot]) * gradient
    return np.logaddexp(0, np.where(labels, -scores, scores)).sum()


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
