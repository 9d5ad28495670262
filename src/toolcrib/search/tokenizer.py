"""Turns text into keyword terms. A term is the 32-bit hash of a stem, a bigram, a name or a document key."""

import re
import threading
import unicodedata
import zlib
from array import array
from collections import defaultdict
from functools import lru_cache
from itertools import pairwise

import Stemmer

from toolcrib.search.document import SearchDocument

# `encode_term_weights` stores each term as two 32-bit integers: the term, and its weight times `WEIGHT_SCALE`.
BYTES_PER_TERM = 8
WEIGHT_SCALE = 65_535
# The weights of the two name terms. In `github.createIssue`, the short name is `createIssue`.
FULL_NAME_WEIGHT = 1
_SHORT_NAME_WEIGHT = 0.5

# BM25F parameters.
_DETAIL_FIELD_WEIGHT = 0.8
_TYPICAL_NAME_LENGTH = 5
_TYPICAL_TEXT_LENGTH = 30
_LENGTH_SMOOTHING = 5
# Length normalization is weak, or a word in the body of a skill would have almost no weight.
_LENGTH_EXPONENT = 0.35
# The term frequency at which a weight reaches 0.5. BM25 calls it k1.
_SATURATION = 0.8

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul, in which spaces do not delimit each word.
_UNSPACED_SCRIPTS = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
# Group 1 is a run in an unspaced script, and group 2 is a word. `\w` omits the vowel signs of Indic scripts.
_TOKEN = re.compile(rf"([{_UNSPACED_SCRIPTS}]+)|((?:[^\W_{_UNSPACED_SCRIPTS}]|[\u0900-\u0963\u0966-\u0dff])+)")
_DIACRITIC = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u065f]")
# The positions marked `|` in `create|Issue` and `HTTP|Server`, but none in `URLs`.
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_STOP_WORDS = frozenset(
    """a about also am an and any are as at be been but by can could d did do does for from had has have he her his how
    i if in into is it its ll m me my of on or our please re s she should so some t than that the their them then there
    these they this those to us ve was we were what when where which who why will with would you your""".split()  # noqa: SIM905
)
_stemmer = Stemmer.Stemmer("english", 0)
_stemmer_lock = threading.Lock()


def split_identifier(name: str) -> str:
    """Return the words of `name`: `github.createIssue` becomes `github create Issue`."""
    return re.sub(r"[_./\-\s]+", " ", _CAMEL_CASE_BOUNDARY.sub(" ", name)).strip()


def extract_terms(text: str) -> list[int]:
    """Return the terms of the words in `text`, in order and without stop words."""
    unaccented_text = unicodedata.normalize("NFC", _DIACRITIC.sub("", unicodedata.normalize("NFKD", text)))
    terms: list[int] = []
    for unspaced_run, word in _TOKEN.findall(unaccented_text):
        terms += _hash_character_ngrams(unspaced_run) if unspaced_run else _hash_stems(word)
    return terms


def build_bigram_terms(terms: list[int]) -> list[int]:
    """Return a term for each pair of consecutive `terms`."""
    # The multiplier is a prime that makes the hash depend on the order of the pair.
    return [(first * 1_000_003 + second) & 0xFFFFFFFF for first, second in pairwise(terms)]


def get_name_term(name: str) -> int:
    """Return the term that only the documents with exactly this `name` have."""
    return _hash_term(f"={name.casefold()}")


def get_key_term(key: str) -> int:
    """Return the term that only the document with this `key` has. The usage log stores it, so it must not change."""
    return _hash_term(f"#{key}")


def encode_term_weights(document: SearchDocument) -> bytes:
    """Return each term of `document` with its BM25F weight, from 0 to 1.

    An occurrence adds more to a term's frequency in a short field than in a long one. The weight is
    `frequency / (frequency + _SATURATION)`. It depends on no other document, so the index stores it. `scoring`
    multiplies it by the inverse document frequency at query time.
    """
    name_terms = extract_terms(document.searchable_name)
    text_terms = extract_terms(document.text)
    fields = (
        (name_terms + build_bigram_terms(name_terms), 1.0, _TYPICAL_NAME_LENGTH),
        (text_terms + build_bigram_terms(text_terms), 1.0, _TYPICAL_TEXT_LENGTH),
        (extract_terms(document.detail), _DETAIL_FIELD_WEIGHT, _TYPICAL_TEXT_LENGTH),
        (extract_terms("\n".join(document.phrases)), 1.0, _TYPICAL_TEXT_LENGTH),
    )
    frequencies: defaultdict[int, float] = defaultdict(float)
    for terms, field_weight, typical_length in fields:
        length_ratio = (typical_length + _LENGTH_SMOOTHING) / (len(terms) + _LENGTH_SMOOTHING)
        increment = field_weight * length_ratio**_LENGTH_EXPONENT
        for term in terms:
            frequencies[term] += increment
    weights = {term: frequency / (frequency + _SATURATION) for term, frequency in frequencies.items()}
    weights[get_name_term(document.name.rpartition(".")[2])] = _SHORT_NAME_WEIGHT
    weights[get_name_term(document.name)] = FULL_NAME_WEIGHT
    weights[get_key_term(document.key)] = 1
    numbers = [number for term, weight in weights.items() for number in (term, int(WEIGHT_SCALE * weight))]
    return array("I", numbers).tobytes()


@lru_cache(maxsize=20_000)
def _hash_stems(word: str) -> tuple[int, ...]:
    """Return the terms of `word`. `GitHub` has `git`, `hub` and `github`, so that any spelling matches."""
    forms = dict.fromkeys(form.casefold() for form in (*_CAMEL_CASE_BOUNDARY.split(word), word))
    with _stemmer_lock:
        return tuple(_hash_term(_stemmer.stemWord(form)) for form in forms if form not in _STOP_WORDS)


def _hash_character_ngrams(text: str) -> list[int]:
    """Return a term for each character of `text`, and for each pair of consecutive characters."""
    return [_hash_term(text[start : start + size]) for size in (1, 2) for start in range(len(text) - size + 1)]


def _hash_term(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))
