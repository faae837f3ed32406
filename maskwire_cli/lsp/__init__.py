"""The language server. `server` speaks the protocol, and `workspace` decides when each open file is checked.

The compiler runs only in sandboxed child processes (`analysis` and `inspecting`), so no schema can stall the editor.
"""
