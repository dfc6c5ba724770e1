"""Learns small subtrees from which tests hold, and which answers are right, on each case.

A set of cases is an int in which bit i stands for case i.
"""

from meta_harness.proposers.induction.rules.candidates import Column, pair_tests, value_tests, word_tests
from meta_harness.proposers.induction.rules.formulas import formulas
from meta_harness.proposers.induction.rules.learner import learn
from meta_harness.proposers.induction.rules.masks import flags_of, mask_of, members
from meta_harness.proposers.induction.rules.terms import RuleAnswer, Test

__all__ = [
    "Column",
    "RuleAnswer",
    "Test",
    "flags_of",
    "formulas",
    "learn",
    "mask_of",
    "members",
    "pair_tests",
    "value_tests",
    "word_tests",
]
