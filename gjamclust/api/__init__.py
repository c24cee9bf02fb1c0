"""The functions and classes that `gjamclust` exports. They wire the layers together."""
