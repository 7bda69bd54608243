import numpy as np
import pytest
import torch
from scipy import stats
from torch import distributions as reference

from dppo.nets.distributions import Beta, Categoricals, Gaussian, Mixed, SquashedGaussian


def outputs_for(distribution, rows=4):
    return torch.randn(rows, distribution.outputs, generator=torch.Generator().manual_seed(0))


def sample(distribution, outputs):
    noise = distribution.draw_noise(np.random.default_rng(0), (len(outputs),))
    return distribution.sample(outputs, torch.from_numpy(noise)).detach()


@pytest.mark.parametrize("distribution", [Gaussian(3, -0.5, False), Gaussian(3, -0.5, True), Beta(3)])
def test_continuous_densities_and_entropies_are_joint_and_exact(distribution):
    outputs = outputs_for(distribution)
    if isinstance(distribution, Beta):
        expected = reference.Beta(*distribution.shapes(outputs))
    else:
        expected = reference.Normal(
            outputs[:, :3], (outputs[:, 3:] - 0.5).exp() if outputs.shape[1] > 3 else np.exp(-0.5)
        )
    actions = sample(distribution, outputs)
    torch.testing.assert_close(distribution.log_prob(outputs, actions), expected.log_prob(actions).sum(-1))
    torch.testing.assert_close(distribution.entropy(outputs), expected.entropy().sum(-1))


@pytest.mark.parametrize(
    "distribution",
    [Gaussian(2, 0.3, True), SquashedGaussian(2, -0.3, False), Beta(2), Mixed(Beta(1), Categoricals([2, 5]))],
)
def test_samples_follow_the_density(distribution):
    outputs = outputs_for(distribution, 1).expand(40_000, -1)
    surprise = -distribution.log_prob(outputs, sample(distribution, outputs)).mean()
    assert surprise.item() == pytest.approx(distribution.entropy(outputs[:1]).item(), abs=0.03)


def test_the_squashed_density_is_that_of_tanh():
    squashed, before = SquashedGaussian(1, 0.0, False), torch.tensor([[0.7], [30.0]])
    density = squashed.log_prob(torch.zeros(2, 1), before)
    assert density[0].item() == pytest.approx(stats.norm.logpdf(0.7) - np.log(1 - np.tanh(0.7) ** 2))
    assert density[1].isfinite()


def test_choices_of_unequal_sizes_are_independent():
    choices, outputs = Categoricals([2, 3]), torch.tensor([[0.25, 0.75, 0.2, 0.3, 0.5]]).log()
    assert choices.log_prob(outputs, torch.tensor([[1.0, 2]])).exp().item() == pytest.approx(0.375)
    assert choices.entropy(outputs).item() == pytest.approx(stats.entropy([1, 3]) + stats.entropy([2, 3, 5]))
    assert sample(choices, outputs.expand(20_000, -1)).mean(0).tolist() == pytest.approx(
        [0.75, 1.3], abs=0.02
    )


def test_masked_choices_are_never_taken_and_an_empty_mask_stays_finite():
    choices, logits = Categoricals([3]), torch.tensor([[9.0, 0, 0]], requires_grad=True)
    masked = choices.masked(logits, torch.tensor([[False, True, True]]))
    assert set(sample(choices, masked.expand(500, -1)).flatten().tolist()) == {1, 2}
    assert choices.entropy(masked).item() == pytest.approx(np.log(2))
    empty = choices.masked(logits, torch.zeros(1, 3, dtype=torch.bool))
    loss = choices.log_prob(empty, torch.zeros(1, 1)) + choices.entropy(empty)
    assert loss.item() == pytest.approx(0, abs=1e-6)
    assert torch.autograd.grad(loss, logits)[0].tolist() == [[0, 0, 0]]


def test_kl_divergences_are_exact():
    family = Mixed(Gaussian(2, -0.5, True), Categoricals([2, 3]))
    ours, theirs = outputs_for(family, 8).chunk(2)

    def parts(outputs):
        normal = reference.Normal(outputs[:, :2], (outputs[:, 2:4] - 0.5).exp())
        choices = (reference.Categorical(logits=logits) for logits in outputs[:, 4:].split([2, 3], -1))
        return reference.Independent(normal, 1), *choices

    expected = sum(map(reference.kl_divergence, parts(ours), parts(theirs)))
    torch.testing.assert_close(family.kl(family.described(ours), family.described(theirs)), expected)
    beta = Beta(3)
    ours, theirs = outputs_for(beta, 8).chunk(2)
    expected = reference.kl_divergence(*(reference.Beta(*beta.shapes(outputs)) for outputs in (ours, theirs)))
    torch.testing.assert_close(beta.kl(ours, theirs), expected.sum(-1))


def test_the_barrier_still_pulls_on_a_choice_that_is_certain_and_skips_masked_ones():
    choices, logits = Categoricals([3]), torch.tensor([[40.0, 0, 0]], requires_grad=True)
    barrier = choices.log_barrier(choices.masked(logits, torch.tensor([[True, True, False]])))
    assert barrier.item() == pytest.approx(-20)
    assert torch.autograd.grad(barrier, logits)[0].tolist() == [[-0.5, 0.5, 0]]
