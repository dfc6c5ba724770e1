"""The spec language: its model, parser, printer and checker."""

from bt_harness.spec.bounds import can_fail, most_model_calls, most_passes, restarted_children
from bt_harness.spec.checker import Checker, check_spec
from bt_harness.spec.kinds import KINDS, LEAF_KINDS, Kind, is_reactive
from bt_harness.spec.model import (
    Address,
    Argument,
    Expr,
    Extern,
    Function,
    Node,
    Spec,
    Symbol,
    Tree,
    literal,
    variable,
)
from bt_harness.spec.parser import load_spec, parse_bt_spec, parse_function, parse_node
from bt_harness.spec.printer import node_line, print_expr, print_node, print_spec, tree_line
from bt_harness.spec.signatures import Catalog, Parameter, Range, Signature
from bt_harness.spec.types import Type
from bt_harness.spec.written import describe_sandbox, functions_under, signatures_for, unused_functions

__all__ = [
    "KINDS",
    "LEAF_KINDS",
    "Address",
    "Argument",
    "Catalog",
    "Checker",
    "Expr",
    "Extern",
    "Function",
    "Kind",
    "Node",
    "Parameter",
    "Range",
    "Signature",
    "Spec",
    "Symbol",
    "Tree",
    "Type",
    "can_fail",
    "check_spec",
    "describe_sandbox",
    "functions_under",
    "is_reactive",
    "literal",
    "load_spec",
    "most_model_calls",
    "most_passes",
    "node_line",
    "parse_bt_spec",
    "parse_function",
    "parse_node",
    "print_expr",
    "print_node",
    "print_spec",
    "restarted_children",
    "signatures_for",
    "tree_line",
    "unused_functions",
    "variable",
]
