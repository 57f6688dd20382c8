"""A user's tests, for the pytest plugin to judge."""

import pytest
import torch

results = []
known = []


def new():
    return torch.zeros(1 << 18, device="cuda")


@pytest.fixture(scope="module")
def shared():
    return new()


@pytest.fixture
def model():
    return torch.nn.Linear(64, 64, device="cuda")


def test_keeps_a_result():
    results.append(torch.zeros(1 << 19, device="cuda"))  # the leak


def test_uses_a_shared_fixture(shared):
    assert (shared + 1).is_cuda


def test_trains_a_fixture_and_makes_a_cublas_workspace(model):
    model(torch.zeros(8, 64, device="cuda")).sum().backward()


def test_leaves_a_cycle():
    cycle = [new()]
    cycle.append(cycle)


@pytest.mark.vramtrace_allow("1 MiB")
def test_keeps_what_it_may():
    results.append(new())


@pytest.mark.vramtrace_allow("1 KiB")
def test_keeps_more_than_it_may():
    results.append(new())


@pytest.mark.vramtrace_allow
def test_is_exempt():
    results.append(new())


@pytest.mark.vramtrace_allow("lots")
def test_has_a_bad_marker():
    pass


def test_is_suppressed():
    known.append(new())


def test_fails_by_itself():
    kept = new()
    assert kept is None
