"""The stages of a run, in order. Start at `experiment.py`.

config + rows -> Plan -> Results -> Measures -> Verdict -> Run
"""
