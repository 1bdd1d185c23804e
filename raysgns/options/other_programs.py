"""What gensim, fastText and Spark call our options."""

# A near spelling of one of ours would mislead, so these come first.
_ELSEWHERE = {
    "workers thread": "Use threads. num_workers is something else: the number of shards, by default one a machine.",
    "alpha minalpha lr stepsize": "Use learning_rate and schedule, and start from their defaults: the scale differs.",
    "sg model": "Use objective: sgns, the default, is skip-gram, and cbow is CBOW.",
    "cbowmean": "Leave it out: the objective cbow always takes the mean.",
    "hs loss": "Leave it out: there is only negative sampling, and no hierarchical softmax.",
    "minn": "Use min_n, and max_n to turn subwords on.",
    "maxn": "Use max_n.",
    "wordngrams": "For subwords, set max_n. To join words, set phrases.",
    "threshold scoring connectorwords": "Use phrases and phrase_threshold, and start from the default threshold.",
    "neg": "Use negative.",
    "t": "Use sample.",
    "pretrainedvectors": "Use initial_vectors.",
    "lrupdaterate saveoutput": "Leave it out: the rate follows schedule, and context vectors are always saved.",
    "dm dbowwords": "For document vectors, set objective to spherical.",
    "size dim": "Use vector_size.",
    "iter maxiter epoch": "Use epochs.",
    "ws windowsize": "Use window.",
    "maxfinalvocab": "Use max_vocab_size.",
    "computeloss": "Leave it out: the loss is always in the report.",
    "callbacks": "Pass a function as on_round or on_epoch.",
    "sentences corpusfile documents": "Give the input as the first argument.",
    "inputcol": "Use column.",
    "numpartitions": "Use num_workers.",
    "maxsentencelength batchwords": "Leave it out: a row may have any length.",
}


def advice_on(unknown: str) -> str:
    """A sentence to append to the refusal of an option, or nothing."""
    name = unknown.lower().replace("_", "").replace("-", "")
    return next((f" {advice}" for names, advice in _ELSEWHERE.items() if name in names.split()), "")
