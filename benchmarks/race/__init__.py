"""`make race`: Adamas's training speed and memory against its peers', on real data.

`command` describes the method. `rounds` schedules the runs, which `measure` makes in a worker, and `gpu` sets
them up for GPUs. `results` turns them into ratios and checks the losses, and `report` prints those.
`listing` is a command of its own, which races a whole Keras script on each of Keras's back ends.
"""
