"""Tells a misspelling of a name from a similar name with another meaning."""

import itertools
import re

_MIN_WORD_LENGTH = 3
"""In a shorter word, such as the last of `max_x`, one letter carries the meaning."""
_DISTINCT_NAMES = {"envs", "seeds", "eval_env", "appo", "ppg", "ddqn", "drqn", "iqn"}
"""Each is one letter from a setting or an algorithm with another meaning."""


def is_misspelling(typed: str, name: str) -> bool:
    """Return whether `typed` is `name` but for letter case, separators, and a typo in or an abbreviation of each word.

    >>> [is_misspelling(typed, "reward_scale") for typed in ("Reward-Scael", "rew_scale", "reward_shift")]
    [True, True, False]
    """
    if typed in _DISTINCT_NAMES:
        return False
    typed_words, words = (re.findall(r"[^\W_]+", text.lower()) for text in (typed, name))
    if len(typed_words) != len(words):
        return "".join(typed_words) == "".join(words) or (
            len(typed_words) == 1 and _is_typo(*typed_words, "".join(words))
        )
    return all(itertools.starmap(_matches_word, zip(typed_words, words, strict=True)))


def _matches_word(typed: str, word: str) -> bool:
    is_abbreviation = len(typed) >= _MIN_WORD_LENGTH and word.startswith(typed)
    return typed == word or is_abbreviation or _is_typo(typed, word)


def _is_typo(typed: str, word: str) -> bool:
    """Whether one insertion, deletion, transposition or substitution makes `word` of `typed`.

    A substitution of the first letter or of a digit gives another word, as in gpus and cpus, or a3c and a2c.
    """
    if min(len(typed), len(word)) < _MIN_WORD_LENGTH:
        return re.sub(r"(.)\1", r"\1", typed) == word  # Only a doubled letter, as in lrr.
    index = max(length for length in range(len(word) + 1) if typed.startswith(word[:length]))
    typed, word = typed[index:], word[index:]
    is_substitution = index > 0 and typed[1:] == word[1:] and not word[:1].isdigit()
    return is_substitution or typed[1:] == word or typed == word[1:] or typed == word[1::-1] + word[2:]
