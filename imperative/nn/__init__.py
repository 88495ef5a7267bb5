"""Layers."""

from imperative.core.errors import not_offered as _not_offered
from imperative.nn import functional, initializer
from imperative.nn.clip import ClipGradByGlobalNorm, ClipGradByNorm, ClipGradByValue
from imperative.nn.layer.activation import LeakyReLU, LogSoftmax, ReLU, Sigmoid, Softmax, Tanh
from imperative.nn.layer.common import FC, Dropout, Dropout2D, Flatten, Identity, Linear
from imperative.nn.layer.container import LayerList, ParameterList, Sequential
from imperative.nn.layer.conv import Conv2D
from imperative.nn.layer.layers import Layer
from imperative.nn.layer.loss import CrossEntropyLoss, L1Loss, MSELoss, NLLLoss
from imperative.nn.layer.norm import BatchNorm, BatchNorm1D, BatchNorm2D
from imperative.nn.layer.pooling import AdaptiveAvgPool2D, AdaptiveMaxPool2D, AvgPool2D, MaxPool2D
from imperative.nn.parameter import Parameter

__all__ = [
    "FC",
    "AdaptiveAvgPool2D",
    "AdaptiveMaxPool2D",
    "AvgPool2D",
    "BatchNorm",
    "BatchNorm1D",
    "BatchNorm2D",
    "ClipGradByGlobalNorm",
    "ClipGradByNorm",
    "ClipGradByValue",
    "Conv2D",
    "CrossEntropyLoss",
    "Dropout",
    "Dropout2D",
    "Flatten",
    "Identity",
    "L1Loss",
    "Layer",
    "LayerList",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool2D",
    "NLLLoss",
    "Parameter",
    "ParameterList",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Softmax",
    "Tanh",
    "functional",
    "initializer",
]
__getattr__ = _not_offered(__name__)
