"""A pytest plugin that runs MXNet's own tests, and records each result as the test ends.

With MXTRAIN_SIMULATED_GPUS set, or on a GPU, `--on-gpu` makes gpu(0) the default context.
"""

import collections
import functools
import json
import signal
import sys
import types
import unittest

import pytest

from mxtrain.runtime.mxnet_import import mx

TEST_SECONDS = 1800


def pytest_addoption(parser):
    parser.addoption("--results", required=True)
    parser.addoption("--on-gpu", action="store_true")


def pytest_configure(config):
    sys.modules["nose"], sys.modules["nose.tools"] = _nose()
    if config.option.on_gpu:
        import mxtrain

        mxtrain.enable_gpus()


def _nose():
    """The tests import four helpers from nose, which does not run on today's Python."""

    def raises(*errors):
        def decorate(test):
            @functools.wraps(test)
            def expecting(*arguments, **options):
                with pytest.raises(errors):
                    test(*arguments, **options)

            return expecting

        return decorate

    nose, tools = types.ModuleType("nose"), types.ModuleType("nose.tools")
    case = unittest.TestCase()
    tools.raises, tools.make_decorator = raises, functools.wraps
    tools.assert_raises, tools.ok_ = case.assertRaises, case.assertTrue
    nose.tools = tools
    return nose, tools


def _calls(config):
    if not config.option.on_gpu:
        return collections.Counter(), 0
    from mxtrain.gpu import usage

    return usage.fallbacks.copy(), usage.translated


def _out_of_time(*_):
    raise TimeoutError(f"the test took over {TEST_SECONDS} s")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    mx.test_utils.set_default_context(mx.gpu() if item.config.option.on_gpu else mx.cpu())
    mx.npx.reset_np()
    signal.signal(signal.SIGALRM, _out_of_time)
    signal.alarm(TEST_SECONDS)
    fallbacks, translated = _calls(item.config)
    result = {"test": f"{item.path.stem}::{item.name}", "error": None}
    try:
        return (yield)
    except BaseException as error:
        result["error"] = f"{type(error).__name__}: {' '.join(str(error).split())[-200:]}"
        raise
    finally:
        signal.alarm(0)
        after = _calls(item.config)
        result |= {"fallbacks": after[0] - fallbacks, "translated": after[1] - translated}
        with open(item.config.option.results, "a") as file:  # noqa: PTH123
            print(json.dumps(result), file=file)
