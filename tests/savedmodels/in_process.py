"""Validation with the converter in the calling process, which saves importing TensorFlow for each model."""

from unittest import mock

from model_registry.savedmodel import compiling, scorer, tuning, vetting
from model_registry.settings import Recipe


def convert_in_process(_, conversion):
    from tensorflow.lite.python.convert_phase import ConverterError

    from model_registry.savedmodel import converter

    try:
        converter.convert(conversion)
    except ConverterError as error:
        raise compiling.NotCompiled(f"it does not convert ({converter.summarize_failure(error)})") from error


def validate_and_load(source, built, sample, **recipe):
    """Return the build and the model, as a worker would load it. Only one batch size is timed."""
    built.mkdir()
    with (
        mock.patch.multiple(compiling.Converter, convert=convert_in_process, start=mock.DEFAULT),
        mock.patch.multiple(tuning, BATCH_SIZES=(64,), TIMING_S=0),
    ):
        build = vetting.vet(source, built, sample, Recipe(**recipe), threads=1)
    return build, scorer.load(built if any(built.iterdir()) else source, build, 1, None, lambda: source)
