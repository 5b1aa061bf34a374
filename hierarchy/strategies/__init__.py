"""Flower strategies that Flower lacks. docs/asynchronous.md has their rules and references."""

from .fedasync import FedAsync
from .fedbuff import FedBuff
from .fednova import FedNova
from .scaffold import Scaffold

__all__ = ["FedAsync", "FedBuff", "FedNova", "Scaffold"]
