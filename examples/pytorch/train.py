"""A placeholder for your program: it fits a line on the GPU."""

import torch


def main() -> None:
    inputs = torch.linspace(-1, 1, 256, device="cuda").unsqueeze(1)
    targets = 3 * inputs + 1
    model = torch.nn.Linear(1, 1, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(200):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(inputs), targets).backward()
        optimizer.step()
    slope, intercept = model.weight.item(), model.bias.item()
    print(f"y = {slope:.2f} x + {intercept:.2f}, on {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()
