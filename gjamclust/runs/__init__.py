"""The HDF5 store, checkpoints, chains on an executor, progress and the stopping rule."""
