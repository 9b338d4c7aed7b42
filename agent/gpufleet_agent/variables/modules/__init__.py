"""Follows Lmod and Tcl Environment Modules by parsing modulefiles, never by running them."""
