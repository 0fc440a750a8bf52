import pytest
from onnx_models import check_node, integers

POOL = {"pool_int64s": [0, 2, 0, 1, 2, 2, 1, 0, 2], "ngram_counts": [0, 2, 6], "ngram_indexes": [4, 0, 1, 2, 3]}


@pytest.mark.parametrize(("shortest", "longest", "skips"), [(1, 3, 0), (2, 2, 2), (1, 3, 5)])
@pytest.mark.parametrize("shape", [(17,), (3, 9)])
def test_counts_with_skipped_tokens(shape, shortest, longest, skips):
    lengths = {"min_gram_length": shortest, "max_gram_length": longest, "max_skip_count": skips}
    check_node("TfIdfVectorizer", integers(0, 3, *shape), mode="TF", **lengths, **POOL)


@pytest.mark.parametrize("mode", ["IDF", "TFIDF"])
def test_weights(mode):
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 1}
    check_node("TfIdfVectorizer", integers(0, 3, 2, 9), mode=mode, weights=[0.5, 2.0, 3.0, 4.0, 5.0], **lengths, **POOL)
