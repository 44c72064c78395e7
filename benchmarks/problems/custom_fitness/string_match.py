"""Matching a string of 26 characters, with three kinds of recursion and two scalar fitness functions."""

from operator import eq

from benchmarks.problems.custom_fitness.task import Task, compute_edit_distance, format_alternatives

TARGET = "Hello world, from grammar!"
VOWELS, CONSONANTS = "aeiou", "bcdfghjklmnpqrstvwxyz"
LETTER_RULES = f"""
Letter -> Vowel | Consonant | Punctuation
Vowel -> LowerVowel | UpperVowel
Consonant -> LowerConsonant | UpperConsonant
Punctuation -> {format_alternatives(" !?,.")}
LowerVowel -> {format_alternatives(VOWELS)}
UpperVowel -> {format_alternatives(VOWELS.upper())}
LowerConsonant -> {format_alternatives(CONSONANTS)}
UpperConsonant -> {format_alternatives(CONSONANTS.upper())}
"""
RECURSIONS = {"right": "{Letter}{Text}", "left": "{Text}{Letter}", "double": "{Text}{Text}"}


def count_edits(program: object) -> int:
    return compute_edit_distance(str(program).encode(), TARGET.encode())


def count_mismatches(program: object) -> int:
    """Return the number of indices at which the text of `program` differs from `TARGET`, or one has ended."""
    text = str(program)
    return max(len(text), len(TARGET)) - sum(map(eq, text, TARGET, strict=False))


STRING_TASKS = {
    f"{recursion} recursion, {name}": Task(f'Text -> Letter | "{template}"{LETTER_RULES}', fitness)
    for name, fitness in {"edit distance": count_edits, "mismatches": count_mismatches}.items()
    for recursion, template in RECURSIONS.items()
}
