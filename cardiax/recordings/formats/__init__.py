"""Files into recordings.

Each format has one module, whose loader returns a list of `channels.Block`. `prepared`, `raw` or
`voltage_clamp` then builds the `Recording`. For `raw`, `channel_detection` gives each voltage its
time column, current and marker. For `voltage_clamp`, `clamp_channels` gives each current its time
column and command. `time_axis` splits either into sweeps with times in ms.
"""
