"""`cuda.manual_seed` seeds the GPU's draws, and only those."""

import numtensor as torch


def draw(device):
    return torch.rand(2, device=device).tolist()


def test_the_cpu_goes_on_as_it_was():
    torch.manual_seed(1)
    on_cpu, on_gpu = [draw("cpu") for _ in range(2)], []
    torch.manual_seed(1)
    for expected in on_cpu:
        torch.cuda.manual_seed(2)
        assert draw("cpu") == expected
        on_gpu.append(draw("cuda"))
    torch.manual_seed(2)
    assert on_gpu == [draw("cuda")] * 2


def test_one_seed_for_both_gives_them_different_numbers():
    torch.manual_seed(1)
    torch.cuda.manual_seed_all(1)
    assert draw("cpu") != draw("cuda")


def test_the_random_state_holds_both_streams():
    torch.manual_seed(1)
    torch.cuda.manual_seed(2)
    saved = torch.get_rng_state()
    expected = draw("cpu"), draw("cuda")
    torch.manual_seed(3)
    torch.set_rng_state(saved)
    assert (draw("cpu"), draw("cuda")) == expected


def test_a_compiled_function_follows_the_seed():
    noisy, x = torch.compile(lambda x: x + torch.rand_like(x), fullgraph=True), torch.zeros(2, device="cuda")
    torch.manual_seed(2)
    expected = [noisy(x).tolist() for _ in range(3)]
    torch.cuda.manual_seed(2)
    assert [noisy(x).tolist() for _ in range(3)] == expected
