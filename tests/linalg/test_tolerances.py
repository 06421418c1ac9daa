import numtensor as torch


def test_a_batch_of_tolerances_gives_a_batch_of_pseudoinverses():
    matrix = torch.tensor([[4.0, 0.0], [0.0, 1.0]], dtype=torch.float64)
    found = torch.linalg.pinv(matrix, rtol=torch.tensor([0.1, 0.5]))
    assert found.diagonal(0, 1, 2).tolist() == [[0.25, 1.0], [0.25, 0.0]]
