"""Sorting line mode: grade each head and report the result to the PLC over Modbus TCP."""
