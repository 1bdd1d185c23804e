"""For each name that gensim's classes have and ours lack, an error that says what to write instead."""

from collections.abc import Callable
from typing import NoReturn, TypeVar

Class = TypeVar("Class", bound=type)

READ_ONLY = (
    "A table is read-only. raysgns.update(model, data) learns new keys, raysgns.remove(model, keys) erases keys, "
    "and wv.to_gensim() gives a copy that can be changed."
)
_NOT_NEEDED = "Leave the call out: norms are worked out when a query needs them."
_ONE_CALL = (
    "raysgns.train(data) counts the keys and trains in one call, and raysgns.update(model, more) goes on with new data."
)
_LOADING = (
    "Use raysgns.load(folder) for a model, and raysgns.load_word2vec_format(path) for a word2vec or GloVe file, or "
    "fastText's .bin. A file that gensim's save wrote is a pickle: load it with gensim, and give the result to "
    "raysgns.train as initial_vectors."
)
_LOGGING = "Use model.reports, which describes every run."
_SUBWORDS = "Training with max_n makes the subwords, and wv[word] uses them. wv.to_gensim() gives gensim's tables."

# Each key is some names, with spaces between them.
FOR_VECTORS = {
    "add_vector add_vectors set_vecattr allocate_vecattrs resize_vectors": READ_ONLY,
    "fill_norms init_sims": _NOT_NEEDED,
    "unit_normalize_all vectors_norm syn0norm": "Use wv.get_normed_vectors(), or wv.get_vector(key, norm=True).",
    "norms": "Use numpy.linalg.norm(wv.vectors, axis=1).",
    "sort_by_descending_frequency": "Leave the call out: model.wv has the most frequent key first.",
    "get_vecattr expandos": "A key's count is wv.counts[wv.get_index(key)].",
    "vocab": "Use wv.key_to_index, wv.index_to_key and wv.counts.",
    "index2word index2entity": "Use wv.index_to_key.",
    "syn0": "Use wv.vectors.",
    "word_vec": "Use wv.get_vector(key).",
    "words_closer_than": "Use wv.closer_than(key1, key2).",
    "get_sentence_vector": "Use model.infer([text]), or wv.get_mean_vector(tokens) for gensim's result.",
    "similarity_unseen_docs": "Take the cosine of the two rows of model.infer([text1, text2]).",
    "vectors_for_all": "Use wv[keys] for the vectors, or wv.most_similar(key, allow=keys) to search among some keys.",
    "cosine_similarities": "Use 1 - wv.distances(vector, keys).",
    "rank_by_centrality": "Use wv.doesnt_match(keys), or wv.to_gensim().rank_by_centrality(keys).",
    "relative_cosine_similarity": "Use wv.to_gensim().relative_cosine_similarity(key1, key2).",
    "wmdistance": "Use wv.to_gensim().wmdistance(tokens1, tokens2).",
    "evaluate_word_pairs log_evaluate_word_pairs": "Use raysgns.evaluate(wv, pairs=path).",
    "evaluate_word_analogies log_accuracy": "Use raysgns.evaluate(wv, analogies=path).",
    "intersect_word2vec_format": "Use raysgns.train(data, initial_vectors=path), and freeze=True for lockf=0.",
    "load load_word2vec_format": _LOADING,
    "save": "Use model.save(folder), model.export(path) or wv.save_word2vec_format(path).",
    "add_lifecycle_event": _LOGGING,
    "adjust_vectors init_post_load recalc_char_ngram_buckets vectors_ngrams vectors_vocab": _SUBWORDS,
}

FOR_MODELS = {
    "train build_vocab build_vocab_from_freq scan_vocab prepare_vocab prepare_weights init_weights update_weights "
    "add_null_word make_cum_table seeded_vector": _ONE_CALL,
    "reset_from": "Use raysgns.train(data, initial_vectors=path) to start from other vectors.",
    "create_binary_tree score": "raysgns has no hierarchical softmax. The option validation gives a held-out loss.",
    "infer_vector": "Use model.infer([tokens])[0]. It takes many texts at once.",
    "similarity_unseen_docs": FOR_VECTORS["similarity_unseen_docs"],
    "predict_output_word": "Use model.recommend(context_words).",
    "get_latest_training_loss running_training_loss": "Use model.report.loss.",
    "estimate_memory estimated_lookup_memory": "Training needs about 8 bytes × vector_size for each key.",
    "init_sims": _NOT_NEEDED,
    "load load_fasttext_format load_binary_data": _LOADING,
    "save_word2vec_format": "Use model.wv.save_word2vec_format(path), or model.dv's for the documents.",
    "add_lifecycle_event lifecycle_events corpus_count corpus_total_words total_train_time": _LOGGING,
    "docvecs": "Use model.dv.",
    "syn1neg": 'Use model.table("context").vectors.',
    "sg dm dbow": "Use model.config.objective.",
    "alpha min_alpha": "Use model.config.learning_rate and model.config.schedule.",
    **{
        option: f"Use model.config.{option}."
        for option in ("vector_size", "window", "negative", "min_count", "sample", "ns_exponent", "epochs", "seed")
    },
    **{
        query: f"Use model.wv.{query}."
        for query in ("most_similar", "most_similar_cosmul", "similarity", "n_similarity", "doesnt_match")
    },
}


class _Absent:
    """Unlike `__getattr__`, this also answers on the class, and hides no error that a property raises."""

    def __init__(self, name: str, advice: str) -> None:
        self._name = name
        self._advice = advice

    def __get__(self, instance: object, owner: type) -> NoReturn:
        raise AttributeError(f"raysgns.{owner.__name__} does not have gensim's {self._name}. {self._advice}")


def advising(advice: dict[str, str]) -> Callable[[Class], Class]:
    """Gives a class those errors. `hasattr` and an instance's `dir` still say that the names are absent."""
    by_name = {name: sentence for names, sentence in advice.items() for name in names.split()}

    def present_names(instance: object) -> set[str]:
        return set(object.__dir__(instance)) - by_name.keys()

    def decorate(cls: Class) -> Class:
        for name, sentence in by_name.items():
            setattr(cls, name, _Absent(name, sentence))
        cls.__dir__ = present_names  # type: ignore[assignment, method-assign]
        return cls

    return decorate
