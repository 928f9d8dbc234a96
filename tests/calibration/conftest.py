import pytest

import drivers
from app.workflows.calibrate import calibrate_array


@pytest.fixture(scope="session")
def virtual_solution():
    """The solution for the default virtual array, calibrated from its images."""
    with drivers.VirtualArray() as array:
        return calibrate_array(array)


@pytest.fixture
def array():
    """A new instance of the array that `virtual_solution` calibrates."""
    with drivers.VirtualArray() as instance:
        yield instance
