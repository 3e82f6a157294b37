"""Functions that take a function: `grad` and its relatives, `vmap`, `custom_gradient` and `gradcheck`.

Nothing else in `autodiff` needs them. `vmap` (`members`) and `jvp` (`forward`) work through one `hook` on the mode.
"""
