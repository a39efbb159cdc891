"""The calendar: the cycles, pauses and schedule that turn time into working time."""
