"""The messages of TensorBoard's table of hyperparameters."""

from __future__ import annotations

from typing import Any

from numtensor.utils.tensorboard.numbers import as_number


def _plain(name: str, value: Any) -> bool | float | str:
    if isinstance(value, str):
        return value
    number = as_number(value, f"the hyperparameter {name!r}, unless it is a string,")
    return number if isinstance(number, bool) else float(number)


def hparams(
    hparam_dict: dict[str, Any], metric_dict: dict[str, Any], hparam_domain_discrete: dict[str, list[Any]] | None = None
) -> tuple[Any, Any, Any]:
    """The summaries of the experiment, of this run's start and of its end."""
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.plugins.hparams import api_pb2, metadata
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData, SessionStartInfo

    if not isinstance(hparam_dict, dict) or not isinstance(metric_dict, dict):
        raise TypeError("hparam_dict and metric_dict must be dicts")
    domains = hparam_domain_discrete or {}
    if unknown := domains.keys() - hparam_dict.keys():
        raise ValueError(f"hparam_domain_discrete has {sorted(unknown)}, which hparam_dict lacks")
    experiment = api_pb2.Experiment(metric_infos=[{"name": {"tag": tag}} for tag in metric_dict])
    start = SessionStartInfo()
    for name, given in hparam_dict.items():
        if given is None:
            continue
        value = _plain(name, given)
        field, kind = _FIELDS[str if isinstance(value, str) else type(value)]
        setattr(start.hparams[name], field, value)
        column = experiment.hparam_infos.add(name=name, type=kind)
        if name in domains:
            column.domain_discrete.extend([_plain(name, each) for each in domains[name]])

    def summary(tag: str, **content: Any) -> Any:
        about = metadata.create_summary_metadata(HParamsPluginData(**content))
        return Summary(value=[Summary.Value(tag=tag, metadata=about)])

    return (
        summary(metadata.EXPERIMENT_TAG, experiment=experiment),
        summary(metadata.SESSION_START_INFO_TAG, session_start_info=start),
        summary(metadata.SESSION_END_INFO_TAG, session_end_info={"status": api_pb2.STATUS_SUCCESS}),
    )


_FIELDS: dict[type, tuple[str, str]] = {
    bool: ("bool_value", "DATA_TYPE_BOOL"),
    float: ("number_value", "DATA_TYPE_FLOAT64"),
    str: ("string_value", "DATA_TYPE_STRING"),
}
