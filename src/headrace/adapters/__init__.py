"""Views of a loader for the frameworks that cannot take one as it is.

PyTorch, Lightning and JAX need none. Importing this module loads no framework.
"""

from headrace.adapters.accelerate import to_accelerate
from headrace.adapters.keras import to_keras
from headrace.adapters.ray_data import to_ray_data
from headrace.adapters.tf_data import to_tf_data

__all__ = ["to_accelerate", "to_keras", "to_ray_data", "to_tf_data"]
