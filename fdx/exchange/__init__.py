"""Dispatch by type, the plan, and the public calls."""

from fdx.exchange.services import connect

connect()
