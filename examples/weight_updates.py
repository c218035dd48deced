"""A training process sends new weights to a serving process, on the GPU if there is one."""

import multiprocessing
from multiprocessing.connection import Connection

import torch

import fdx

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def new_model() -> torch.nn.Module:
    layers = torch.nn.Linear(4, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
    return torch.nn.Sequential(*layers).to(DEVICE)


def answer(model: torch.nn.Module) -> float:
    with torch.no_grad():
        return float(model(torch.ones(4, device=DEVICE)))


def serve(trainer: Connection) -> None:
    model = new_model()
    for handle in iter(trainer.recv, None):
        # With assign, the model uses the shared memory itself, and lets go of the last update.
        model.load_state_dict(fdx.tree.to_torch(handle.open()), assign=True)
        trainer.send(answer(model))


def main() -> None:
    server, other_end = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=serve, args=[other_end])
    process.start()
    model = new_model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    for _ in range(3):
        expected = answer(model)
        # A snapshot, so that training can go on while the server reads it.
        with fdx.share(model.state_dict(), copy=True) as handle:
            server.send(handle)
            optimizer.zero_grad()
            (model(torch.ones(4, device=DEVICE)) - 1).square().sum().backward()
            optimizer.step()
            print(server.recv() == expected != answer(model))
    server.send(None)
    process.join()


if __name__ == "__main__":
    main()
