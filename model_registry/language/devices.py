"""Which device a task runs on."""

import os
from collections.abc import Sequence

from model_registry.language.settings import GenerateSettings
from model_registry.model import Inconclusive


def choose_device(settings: GenerateSettings, gpus: Sequence[str]) -> str:
    """torch's name for the device, given the GPU addresses that Spark assigned to the task."""
    if settings.device == "cpu" or (settings.device == "auto" and not gpus):
        return "cpu"
    if not gpus:
        raise Inconclusive(
            'device = "cuda", but Spark assigned no GPU to this task. Set spark.executor.resource.gpu.amount, '
            'spark.task.resource.gpu.amount and a discovery script under [spark], or set device = "cpu".'
        )
    import torch

    # Spark's addresses are the machine's, while torch numbers only the GPUs that this process may see.
    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[:count]
    addresses = visible if gpus[0] in visible else [str(index) for index in range(count)]
    if gpus[0] not in addresses:
        raise Inconclusive(
            f"Spark assigned GPU {gpus[0]} to this task, but torch {torch.__version__} finds no such GPU among the "
            f'{count} that it sees. Check the driver and the discovery script, or set device = "cpu" under [generate].'
        )
    return f"cuda:{addresses.index(gpus[0])}"
