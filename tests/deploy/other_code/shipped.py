"""The code that a stock SuperNode would run. It leaves a mark in the working folder as soon as it is imported."""

from pathlib import Path

from flwr.clientapp import ClientApp

Path("shipped-code-ran").touch()
app = ClientApp()
