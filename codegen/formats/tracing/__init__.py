"""The one tracer, through which ONNX, TorchScript and TFLite become a graph.

A reader runs its format's operators once, on stand-ins for the inputs. `tracer` gives it the maths, and
`tape` records that as nodes. `ports` then finds the observation, the action and the states. `formulas` and
`cells` find the layers that several nodes spell out.
"""
