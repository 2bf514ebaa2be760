"""Runs the algorithm that a job asks for."""

from mxtrain.algorithms.context import Context, Extras, Result


def run_algorithm(context: Context, extras: Extras | None = None) -> Result:
    if context.settings.algorithm == "dec":
        from mxtrain.algorithms.dec.recipe import cluster

        return cluster(context, extras or Extras())
    from mxtrain.algorithms.classify.recipe import classify

    return classify(context, extras or Extras())
