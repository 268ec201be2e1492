"""The names, signatures and docstrings of the public API."""

import inspect
import re
import subprocess
import sys

import docstring_parser
import pytest

import hpdask
from hpdask import plots


def list_public_functions(module):
    members = [getattr(module, name) for name in module.__all__]
    return [member for member in members if inspect.isfunction(member)]


PUBLIC_FUNCTIONS = [*list_public_functions(hpdask), *list_public_functions(plots)]


def test_public_functions_of_both_modules_are_collected():
    assert {hpdask.evaluate, hpdask.table, plots.roc} <= set(PUBLIC_FUNCTIONS)


@pytest.mark.parametrize("function", PUBLIC_FUNCTIONS)
def test_docstring_has_every_parameter_a_return_value_and_an_example(function):
    docstring = docstring_parser.parse(function.__doc__, docstring_parser.Style.NUMPYDOC)
    documented_names = []
    for entry in docstring.params:
        assert entry.description, entry.arg_name
        documented_names += [name.strip(" *") for name in entry.arg_name.split(",")]
    assert docstring.short_description
    assert sorted(documented_names) == sorted(inspect.signature(function).parameters)
    assert docstring.returns
    assert any(example.snippet for example in docstring.examples)


@pytest.mark.parametrize("function", PUBLIC_FUNCTIONS)
def test_signature_is_annotated_without_any(function):
    signature = inspect.signature(function)
    annotations = [parameter.annotation for parameter in signature.parameters.values()]
    assert signature.empty not in [*annotations, signature.return_annotation]
    assert not re.search(r"\bAny\b", str(signature))


def test_every_public_name_resolves_after_a_plain_import():
    """A new process is needed, since importing a submodule anywhere sets it as an attribute of the package."""
    script = "import hpdask\nhpdask.plots.roc\nfor name in hpdask.__all__:\n    getattr(hpdask, name)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_unknown_name_raises_attribute_error():
    with pytest.raises(AttributeError, match="no attribute 'evalute'"):
        _ = hpdask.evalute
