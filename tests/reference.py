"""Plain NumPy twins of the kernels, in float64, written from the formulas."""

import itertools

import numpy as np

REACH = 16


def list_windows(windows, count):
    """(centre, the other positions, document) for each window, as slots."""
    for w in range(count):
        centre = windows.centres[w]
        others = [windows.kept[i] for i in range(windows.starts[w], windows.stops[w]) if i != centre]
        yield windows.kept[centre], np.array(others, int), windows.documents[w]


def pair_weight(windows, w, at, window):
    """The chance that word2vec pairs the two, over the chance that they are in one span."""
    distance = abs(at - windows.centres[w])
    if not (windows.starts[w] <= at < windows.stops[w] and 0 < distance <= window):
        return 0.0
    return (window + 1 - distance) / window / (1 - distance * float(windows.cuts[w]))


def skip_gram_steps(windows, count, shape):
    """For each step: its first window, the inputs' slots, the outputs' slots, their labels, and the weights."""
    first, draws = 0, itertools.cycle(windows.negatives[: windows.draw_count[0]])
    while first < count:
        group, after = list(range(first, min(first + 8, count))), first + 8
        if after < count and windows.stops[after] - windows.starts[after] <= 8:
            group = [w for w in group if windows.starts[w] != windows.starts[after]]
        places = range(min(windows.starts[group]), max(windows.stops[group]))
        for positions in (places[i : i + 8] for i in range(0, len(places), 8)):
            weights = np.array([[pair_weight(windows, w, at, shape.window) for at in positions] for w in group], float)
            weights *= np.where(np.array(positions) < windows.centres[group][:, None], shape.backward_weight, 1)
            if weights.any():
                pairs = weights.sum(axis=1, keepdims=True)
                drawn = int(pairs.mean() * shape.negative / shape.shared_windows - 0.01) + 1
                outputs = np.array([*windows.kept[positions], *itertools.islice(draws, drawn)])
                weights = np.hstack([weights, np.repeat(pairs * shape.negative / drawn, drawn, axis=1)])
                labels = np.arange(len(outputs)) < len(positions)
                yield first, windows.kept[windows.centres[group]], outputs, labels, weights
        first += len(group)


def stiffness(rows, slots):
    return np.maximum(1, np.bincount(slots)[slots] ** 2 * (rows**2).sum(axis=1) / min(REACH, rows.shape[1] / 2))


def braked_adagrad(table, sums, slots, gradients, squares, brakes, rate):
    for slot, gradient, square in zip(slots, gradients, squares, strict=True):
        sums[slot] += square
        table[slot] += rate / (np.sqrt(sums[slot]) + rate * brakes[slots == slot].sum()) * gradient


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


class RunningMeans:
    """What a thread remembers from step to step."""

    def __init__(self, shape):
        self.offset = shape.score_offset
        self.steps = 0
        self.error = 0
        self.input = np.zeros(shape.vector_size)
        self.negative = np.zeros(shape.vector_size)

    def step(self, x, y, stiff_x, stiff_y, labels, weights):
        """Returns the loss, and then the gradients, squares and brakes of the inputs x and of the outputs y."""
        scores = x @ y.T - self.offset
        errors = labels - sigmoid(scores)
        loss = (weights * np.logaddexp(0, np.where(labels, -scores, scores))).sum()
        squares = weights * errors**2

        drawn = weights * ~labels
        usual_x = drawn * np.minimum(self.error, 4 * sigmoid(x @ self.negative - self.offset))[:, None]
        usual_y = drawn * np.minimum(self.error, 4 * sigmoid(y @ self.input - self.offset))
        stiff_input, stiff_negative = stiffness(np.array([self.input, self.negative]), [0, 1])
        brakes_x = np.maximum(weights * abs(errors) * stiff_y, usual_x * np.maximum(stiff_y, stiff_negative))
        brakes_y = np.maximum((weights * abs(errors)).T * stiff_x, usual_y.T * np.maximum(stiff_x, stiff_input))

        self.steps += 1
        share = max(1 / self.steps, 1 / 6)
        self.error += share * (np.average(-errors, weights=drawn) - self.error)
        self.input += share * (np.average(x, axis=0, weights=drawn.sum(axis=1)) - self.input)
        self.negative += share * (y[~labels].mean(axis=0) - self.negative)
        for_x = (weights * errors + usual_x) @ y - np.outer(usual_x.sum(axis=1), self.negative)
        for_y = (weights * errors + usual_y).T @ x - np.outer(usual_y.sum(axis=0), self.input)
        return (
            loss,
            (for_x, squares.sum(axis=1), brakes_x.sum(axis=1)),
            (for_y, squares.sum(axis=0), brakes_y.sum(axis=1)),
        )


def skip_gram(tables, windows, count, shape, rates):
    """Returns the loss and the pairs."""
    words, word_sums, context, context_sums = tables
    means = RunningMeans(shape)
    all_loss = all_pairs = 0
    for first, inputs, outputs, labels, weights in skip_gram_steps(windows, count, shape):
        rate = rates[0] + (rates[1] - rates[0]) * first / count
        x = words[inputs]
        y = context[outputs]
        loss, for_x, for_y = means.step(x, y, stiffness(x, inputs), stiffness(y, outputs), labels, weights)
        braked_adagrad(words, word_sums, inputs, *for_x, rate)
        braked_adagrad(context, context_sums, outputs, *for_y, rate)
        all_loss += loss
        all_pairs += weights[:, labels].sum()
    return all_loss, all_pairs


def triplet_loss(anchor, positive, negative, margin):
    return max(0.0, margin - anchor @ positive + anchor @ negative)


def triplet_gradients(anchor, positive, negative):
    """Euclidean gradients of an active triplet, for its anchor, positive and negative."""
    return negative - positive, -anchor, anchor


def riemannian_descent(x, gradient, gradient_norm):
    """The direction of Equation 7, before the rate and the retraction."""
    return -(1 + x @ gradient / gradient_norm) * (gradient - (x @ gradient) * x)


def spherical_step(tables, triplets, rate):
    """Every triplet from the same starting point, then one retraction a row. Returns the loss.

    A triplet is (weight, margin, the anchor's table, anchor, positive, negative).
    """
    moves = {name: np.zeros_like(table) for name, table in tables.items()}
    words = tables["words"]
    loss = 0.0
    for weight, margin, name, anchor, p, n in triplets:
        a = tables[name][anchor]
        if (this_loss := triplet_loss(a, words[p], words[n], margin)) > 0:
            for_anchor, for_positive, for_negative = triplet_gradients(a, words[p], words[n])
            moves[name][anchor] += weight * riemannian_descent(a, for_anchor, np.sqrt(2))
            moves["words"][p] += weight * riemannian_descent(words[p], for_positive, 1)
            moves["words"][n] += weight * riemannian_descent(words[n], for_negative, 1)
            loss += weight * this_loss
    for name, table in tables.items():
        moved = table + rate * moves[name]
        table[:] = moved / np.linalg.norm(moved, axis=1, keepdims=True)
    return loss


def spherical(tables, windows, count, shape, draws_a_centre, rate):
    """Returns the loss. Up to seven centres of a span share a step, and its negatives."""
    draws = itertools.cycle(windows.negatives[: windows.draw_count[0]])
    loss = 0.0
    for _, span in itertools.groupby(range(count), lambda w: windows.starts[w]):
        while group := list(itertools.islice(span, 7)):
            negatives = list(itertools.islice(draws, int(np.ceil(len(group) * draws_a_centre))))
            pairs = []
            for w in group:
                centre = windows.kept[windows.centres[w]]
                for at in range(windows.starts[w], windows.stops[w]):
                    weight = pair_weight(windows, w, at, shape.window)
                    pairs.append((weight, shape.margin, "context", centre, windows.kept[at]))
                if windows.documents[w] >= 0:
                    pairs.append(
                        (shape.document_weight, shape.document_margin, "documents", windows.documents[w], centre)
                    )
            share = shape.negative / len(negatives)
            triplets = [(weight * share, *pair, negative) for weight, *pair in pairs for negative in negatives]
            loss += spherical_step(tables, triplets, rate)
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


def cbow(tables, windows, count, shape, rates):
    """Returns the loss. It is skip-gram's step on eight means, whose gradients are shared out among their words."""
    words, word_sums, context, context_sums = tables
    means = RunningMeans(shape)
    listed = list(list_windows(windows, count))
    draws = itertools.cycle(windows.negatives[: windows.draw_count[0]])
    all_loss = 0
    for first in range(0, count, 8):
        group = listed[first : first + 8]
        rate = rates[0] + (rates[1] - rates[0]) * first / count
        drawn = -(-len(group) * shape.negative // shape.shared_windows)
        outputs = np.array([*itertools.islice(draws, drawn), *(centre for centre, *_ in group)])
        labels = np.arange(len(outputs)) >= drawn
        weights = np.hstack([np.full((len(group), drawn), shape.negative / drawn), np.eye(len(group))])
        places = np.arange(min(windows.starts[first:count][:8]), max(windows.stops[first:count][:8]))
        starts, stops, centres = (
            array[first:count][:8, None] for array in (windows.starts, windows.stops, windows.centres)
        )
        shares = ((starts <= places) & (places < stops) & (places != centres)) / (stops - starts - 1)
        x = np.array([words[others].mean(axis=0) for _, others, *_ in group])
        y = context[outputs]
        stiff_x = np.maximum(1, 4 * (x**2).sum(axis=1) / min(REACH, x.shape[1] / 2))
        loss, for_x, for_y = means.step(x, y, stiff_x, stiffness(y, outputs), labels, weights)
        braked_adagrad(words, word_sums, windows.kept[places], *(shares.T @ amounts for amounts in for_x), rate)
        braked_adagrad(context, context_sums, outputs, *for_y, rate)
        all_loss += loss
    return all_loss


def recommend(model, history):
    """Every key that is not in the history, with its score, best first."""
    words, context, counts = model.wv, model.table("context"), dict(zip(model.wv, model.wv.counts, strict=True))
    last = [key for key in history if key in words][::-1][:10]

    def score(key):
        if not last:
            return np.log(1 + counts[key])
        scores = words[last].astype(float) @ context[key] + model.config.ns_exponent * np.log(counts[key])
        return np.log(np.average(np.exp(0.6 * scores), weights=0.5 ** np.arange(len(last)))) / 0.6

    return sorted(((key, score(key)) for key in words if key not in history), key=lambda pair: -pair[1])


def text_vector(wv, tokens):
    """A weighted mean, less the corpus's direction, with the strong directions damped, at length 1."""
    shares = wv.counts / wv.counts.sum()
    weights = dict(zip(wv, 3e-4 / (3e-4 + shares), strict=True))
    rows = np.array([weights[key] * wv[key].astype(float) for key in wv])
    common = shares @ rows / np.linalg.norm(shares @ rows)
    rows -= np.outer(rows @ common, common)
    vector = np.mean([weights.get(token, 1) * wv[token].astype(float) for token in tokens], axis=0)
    vector -= (vector @ common) * common
    _, spreads, directions = np.linalg.svd(rows * np.sqrt(shares)[:, None], full_matrices=False)
    usual = np.sqrt((spreads**2).sum() / wv.vector_size)
    for spread, direction in zip(spreads, directions, strict=True):
        if spread > usual:
            vector -= (1 - np.sqrt(usual / spread)) * (vector @ direction) * direction
    return vector / np.linalg.norm(vector)


def next_item_steps(windows, count, shape, window):
    """For each step, its draws and its (history, target) pairs. A history has the nearest item first."""
    steps = -(-count // 96)
    draws = itertools.cycle(windows.negatives[: windows.draw_count[0]])
    for step in range(steps):
        examples = []
        for w in range(step, count, steps):
            centre = windows.centres[w]
            history = windows.kept[windows.starts[w] : centre][::-1]
            if shape.reversed_every and (w + 1) % shape.reversed_every == 0:
                history = windows.kept[centre + 1 : windows.stops[w]]
            if len(history):
                examples.append((history[:window], windows.kept[centre]))
        yield list(itertools.islice(draws, shape.negative)), examples


def next_item(tables, windows, count, shape, window, rates):
    words, word_sums, context, context_sums = tables
    steps = list(next_item_steps(windows, count, shape, window))
    loss = 0
    for number, (draws, examples) in enumerate(steps):
        word_gradients = np.zeros_like(words)
        context_gradients = np.zeros_like(context)
        for history, target in examples:
            weights = 1 / np.arange(1, len(history) + 1)
            summed = weights @ words[history]
            query = summed / np.linalg.norm(summed)
            slots = [target, *(slot for slot in draws if slot != target and slot not in history)]
            lengths = np.linalg.norm(context[slots], axis=1, keepdims=True)
            directions = context[slots] / lengths
            cosines = directions @ query
            odds = np.exp(shape.concentration * cosines) * lengths[:, 0] ** shape.length_weight
            odds[1:] *= shape.negative_weight
            loss += np.log(odds.sum() / odds[0])
            errors = odds / odds.sum() - (np.arange(len(slots)) == 0)
            by_row = shape.concentration * (query - cosines[:, None] * directions) + shape.length_weight * directions
            np.add.at(context_gradients, slots, errors[:, None] * by_row / np.maximum(lengths, 0.5))
            by_sum = shape.concentration * errors @ (directions - np.outer(cosines, query))
            np.add.at(word_gradients, history, np.outer(weights, by_sum / max(np.linalg.norm(summed), 0.5)))
        rate = rates[0] + (rates[1] - rates[0]) * number / len(steps)
        for rows, sums, gradients in ((words, word_sums, word_gradients), (context, context_sums, context_gradients)):
            sums[:] += np.square(gradients).sum(axis=1)
            rows[:] -= rate * gradients / np.sqrt(sums)[:, None]
    return loss, sum(len(examples) for _, examples in steps)
