from .processing_torch import TorchProcessor as TorchProcessor
