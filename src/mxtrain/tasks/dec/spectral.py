"""Spectral clustering (Ng, Jordan and Weiss, 2002) on a graph of nearest neighbours.

Unlike k-means, it follows groups that are long or curved, as long as each one is connected.
"""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

MOST_GRAPH_SAMPLES = 30_000
_NEIGHBOURS, _COMPONENTS = 20, 100
_SPARE_VECTORS = 5
"""Extra eigenvectors, which make the last of the needed ones converge faster."""


def spectral_clusters(rows: NDArray[Any], clusters: int, restarts: int, seed: int) -> NDArray[Any]:
    """Each row's cluster. Rows beyond the graph's limit join their nearest neighbour in it."""
    from sklearn.cluster import KMeans
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import normalize
    from threadpoolctl import threadpool_limits

    random = np.random.default_rng(seed)
    inside, outside = np.split(random.permutation(len(rows)), [MOST_GRAPH_SAMPLES])
    found = np.empty(len(rows), np.int32)
    # With more threads the sums round differently from run to run.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about tiny graphs and near-converged vectors
        points = normalize(_principal_components(rows, inside))
        index = NearestNeighbors(algorithm="brute").fit(points[inside])
        distances, neighbours = index.kneighbors(n_neighbors=min(_NEIGHBOURS, len(inside) - 1))
        vectors = normalize(_leading_eigenvectors(distances, neighbours, clusters, random))
        kmeans = KMeans(clusters, n_init=restarts, random_state=seed % 2**32)
        found[inside] = kmeans.fit_predict(vectors)
        if len(outside):
            found[outside] = found[inside[index.kneighbors(points[outside], 1)[1][:, 0]]]
    return found


def _principal_components(rows: NDArray[Any], fitted: NDArray[Any]) -> NDArray[Any]:
    """Half-whitened PCA, so that neither the largest components nor the noise dominate."""
    from sklearn.decomposition import PCA

    pca = PCA(min(_COMPONENTS, len(fitted), rows.shape[1]), random_state=0).fit(rows[fitted])
    variances = pca.explained_variance_
    return pca.transform(rows) / np.maximum(variances, variances[0] * 1e-6 + 1e-30) ** 0.25


def _leading_eigenvectors(
    distances: NDArray[Any], neighbours: NDArray[Any], count: int, random: np.random.Generator
) -> NDArray[Any]:
    from scipy import sparse
    from scipy.sparse.linalg import lobpcg

    size, each = neighbours.shape
    weights = np.exp(-4.0 * np.square(distances / np.maximum(distances[:, -1:], 1e-12)))
    starts = np.arange(size + 1) * each
    graph = sparse.csr_array((weights.ravel(), neighbours.ravel(), starts), (size, size), float)
    graph = graph + graph.T
    scaling = sparse.diags_array(graph.sum(axis=1) ** -0.5)
    # ARPACK may miss the repeated eigenvalue of a disconnected graph, so use LOBPCG.
    guess = random.normal(size=(size, min(count + _SPARE_VECTORS, size)))
    values, vectors = lobpcg(scaling @ graph @ scaling, guess, tol=1e-4, maxiter=300)
    return vectors[:, np.argsort(-values)[:count]]
