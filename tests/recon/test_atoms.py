import torch
import torch.nn.functional as F

from recon.atoms import AtomLearner, atoms_picture


def test_learning_finds_the_atoms_behind_noisy_signals_of_either_sign():
    generator = torch.Generator().manual_seed(0)
    truth = F.normalize(torch.randn(6, 40, generator=generator), dim=1)

    def signals(indices):
        signs = torch.randint(2, (len(indices), 1), generator=generator) * 2 - 1
        return signs * truth[indices] + 0.12 * torch.randn(len(indices), 40, generator=generator)

    learner = AtomLearner(signals(torch.arange(6)))
    assert (learner.atoms * truth).sum(1).abs().max() < 0.9
    for _ in range(20):
        learner.update(signals(torch.randint(6, (60,), generator=generator)))
    # Averaging about 150 signals cuts the noise from 0.76 to 0.06 of an atom: a cosine of 0.998.
    assert (learner.atoms * truth).sum(1).abs().min() > 0.99
    assert learner.match(-3 * truth)[0].tolist() == list(range(6))


def test_the_picture_shows_each_atom_as_a_mosaic_of_its_views():
    atoms = torch.zeros(1, 2, 3, 4, 4)
    atoms[0, 1, 2], atoms[0, 0, 0] = 0.2, -0.2
    picture = atoms_picture(atoms)[2:-2, 2:-2, 0]
    assert picture.shape == (2 * 5 - 1, 3 * 5 - 1)
    assert picture[::5, ::5].tolist() == [[1, 128, 128], [128, 128, 255]]
