"""The numerical core on a GPU, against the CPU. It needs only torch and numpy.

python benchmarks/gpu.py
"""

import time

import torch

from ml2p.scoring import Scorer
from ml2p.training.adam import Recipe, train_network
from ml2p.training.covariance import estimate_covariance
from ml2p.training.design import Design
from ml2p.training.loop import train_tied
from ml2p.training.share import Share
from ml2p.vae.answers import Answers


def simulated(persons, items, skills, per_person=None):
    """Answers and their Q-matrix, with about four skills an item as in the paper's largest set."""
    torch.manual_seed(1)
    q = torch.rand(items, skills) < 3 / skills
    q[range(items), torch.arange(items) % skills] = True
    a = q * (0.3 + 1.5 * torch.rand(items, skills)) / q.sum(1, keepdim=True).sqrt()
    theta = 0.8 * torch.randn(persons, skills) + 0.6 * torch.randn(persons, 1)
    values = torch.bernoulli((theta @ a.T - (4 * torch.rand(items) - 2)).sigmoid()).char()
    keys = torch.randint(2**32, (persons,))
    if per_person is None:
        return Answers(values, keys), q
    chosen = torch.rand(persons, items).topk(per_person).indices
    return Answers(values.gather(1, chosen), keys, chosen.int()), q


def fitted(answers, q, device, recipe=None):
    """The estimate, and the seconds that it took from the host's memory."""
    began = time.perf_counter()
    share, design = Share.of([answers.to(device)], len(q)), Design(q)
    start = estimate_covariance(share, design)
    estimate = (
        train_network(share, design, start, recipe) if recipe else train_tied(share, design, start)
    )
    return estimate, time.perf_counter() - began


def compare(label, answers, q, recipe=None):
    runs = [fitted(answers, q, "cuda", recipe) for _ in range(1 if recipe else 4)]
    (gpu, _), (cpu, cpu_seconds) = runs[-1], fitted(answers, q, "cpu", recipe)
    gaps = [
        (getattr(gpu.decoder, n) - getattr(cpu.decoder, n)) / getattr(cpu.errors, n)
        for n in ("a", "b", "cov")
    ]
    gap = torch.cat([g.flatten() for g in gaps]).square().nanmean().sqrt()
    scorer = Scorer(cpu.decoder, cpu.decoder, cpu.network)
    scores = [scorer.to(torch.device(d)).scores(answers[:5000]).cpu() for d in ("cuda", "cpu")]
    print(
        f"{label}: GPU {', '.join(f'{seconds:.2f}' for _, seconds in runs)} s; "
        f"{torch.get_num_threads()} CPU threads {cpu_seconds:.1f} s; {gpu.convergence}; estimates "
        f"differ by {gap:.3f} standard "
        f"errors (RMS), scores by at most {(scores[0] - scores[1]).abs().max():.0e}",
        flush=True,
    )


def gpu(*_):
    if not torch.cuda.is_available():
        print("\nNo GPU: its figures are unmeasured.")
        return
    print(torch.cuda.get_device_name(), "torch", torch.__version__)
    compare("1,000,000 x 200 x 20", *simulated(1_000_000, 200, 20))
    compare("100,000 x 1,000 x 10, 40 answers each", *simulated(100_000, 1000, 10, 40))
    compare(
        "mlp, 20,000 x 50 x 6",
        *simulated(20_000, 50, 6),
        Recipe(None, ["sigmoid"], 1, 0.003, 256, None, 200),
    )


if __name__ == "__main__":
    gpu()
