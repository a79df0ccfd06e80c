"""Reading and converting the voxels of a volume."""
