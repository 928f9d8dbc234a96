import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import orthogonal_mp

from recon.coding import Coder, disaster_areas, omp


def problem(signals=40, atoms=150, length=48):
    """Atoms with a falling spectrum, and so as coherent as those of pictures."""
    generator = torch.Generator().manual_seed(0)
    spectrum = torch.logspace(0, -1, length)
    return (
        torch.randn(signals, length, generator=generator) * spectrum,
        F.normalize(torch.randn(atoms, length, generator=generator) * spectrum, dim=1),
    )


def dense(codes, atoms):
    return codes.combine(torch.eye(len(atoms))).numpy()


@pytest.mark.parametrize("max_atoms", [1, 4, 12])
@pytest.mark.parametrize("count", [50, 150])
def test_codes_equal_scikit_learns(max_atoms, count):
    signals, atoms = problem(atoms=count)
    expected = orthogonal_mp(atoms.T.double().numpy(), signals.T.double().numpy(), n_nonzero_coefs=max_atoms)
    # float32 against float64, on coefficients of about 1; one different atom would show as 0.1 or more.
    np.testing.assert_allclose(dense(omp(signals, atoms, max_atoms), atoms), expected.T, atol=1e-4)


def test_selection_by_gain_takes_the_atom_that_leaves_least_after_refitting():
    signals, atoms = problem(signals=3, atoms=70)
    codes = omp(signals, atoms, 5, selection="gain")
    for signal, indices in zip(signals.numpy(), codes.indices.tolist(), strict=True):
        chosen = []
        for _ in range(5):
            left = {
                index: np.linalg.lstsq(atoms[[*chosen, index]].T.numpy(), signal)[1][0]
                for index in set(range(70)) - set(chosen)
            }
            chosen.append(min(left, key=left.get))
        assert indices == chosen


@pytest.mark.parametrize("selection", ["correlation", "gain"])
def test_each_signal_stops_at_the_first_atom_that_does_not_pay_its_penalty(selection):
    signals, atoms = problem()
    signals *= torch.logspace(-1.5, 0.3, len(signals))[:, None]
    errors = [signals.square().sum(1)] + [
        omp(signals, atoms, count, selection=selection).residuals for count in range(1, 21)
    ]
    expected = (-torch.stack(errors).diff(dim=0) / 2 > 0.03).cumprod(0).sum(0)
    codes = omp(signals, atoms, 20, 0.03, selection=selection)
    assert codes.counts.tolist() == expected.tolist()
    assert (codes.counts.min(), codes.counts.max()) == (0, 20)
    # The reported residual is a difference of float32 energies of up to 50.
    torch.testing.assert_close(
        codes.residuals, (signals - codes.combine(atoms)).square().sum(1), atol=1e-4, rtol=0
    )


def test_the_memory_budget_does_not_change_the_codes():
    signals, atoms = problem(signals=400)
    whole, chunked = (omp(signals, atoms, 10, 0.05, memory_mb=budget) for budget in (256, 1))
    assert torch.equal(whole.indices, chunked.indices)


def test_coefficients_are_for_the_atoms_as_given():
    _, atoms = problem()
    atoms *= torch.linspace(0, 5, len(atoms))[:, None]
    codes = omp((2 * atoms[140] - atoms[60])[None], atoms, 6)
    assert codes.indices.tolist() == [[140, 60, 0, 0, 0, 0]]
    assert codes.coefficients[0].tolist() == pytest.approx([2, -1, 0, 0, 0, 0], abs=1e-5)  # float32


@pytest.mark.parametrize("selection", ["correlation", "gain"])
def test_empty_signals_and_repeated_atoms_are_harmless(selection):
    signals, atoms = problem(signals=2, atoms=3)
    signals[0] = 0
    codes = omp(signals, atoms.repeat(4, 1), 8, selection=selection)
    assert codes.counts.tolist() == [0, 3]
    assert codes.coefficients.isfinite().all()
    assert omp(signals[:0], atoms, 2).indices.shape == (0, 2)


def test_a_ridge_gives_ridge_regression_on_the_chosen_atoms():
    signals, atoms = problem(signals=1)
    codes = omp(signals, atoms, 8, selection="gain", ridge=0.2)
    chosen = atoms[codes.indices[0]]
    expected = torch.linalg.solve(chosen @ chosen.T + 0.2 * torch.eye(8), chosen @ signals[0])
    torch.testing.assert_close(codes.coefficients[0], expected)
    torch.testing.assert_close(codes.residuals[0], (signals[0] - expected @ chosen).square().sum())


def test_the_half_precision_search_fits_as_well():
    signals, atoms = problem(signals=200, atoms=300)
    exact, fast = (Coder(atoms, selection="gain", half_search=half)(signals, 15) for half in (False, True))
    # A near tie sends a signal down another path, as often better as worse.
    error = float((signals - fast.combine(atoms)).square().sum())
    assert error == pytest.approx(float(exact.residuals.sum()), rel=0.01)


def test_the_half_precision_search_never_raises_the_error_on_nearly_parallel_atoms():
    signals, atoms = problem(signals=100, atoms=300)
    steep = torch.logspace(0, -2, 48)
    coder = Coder(atoms * steep, selection="gain", half_search=True)
    few, many = (coder(signals * steep.sqrt(), count).residuals for count in (5, 40))
    assert (many <= few * 1.001).all()  # float32


def test_a_disaster_fits_badly_despite_many_atoms_and_is_judged_in_its_own_channel():
    residuals = torch.tensor([[1e-4, 1e-4, 1e-2, 1e-2], [0.0, 1e-2, 1e-2, 1e-2]])
    counts = torch.tensor([[1, 9, 1, 9], [0, 1, 0, 1]])
    assert disaster_areas(residuals, counts, 1, mu_m=1, mu_alpha=1).tolist() == [
        [False, False, False, True],
        [False, True, False, True],
    ]
