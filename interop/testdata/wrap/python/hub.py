#!/usr/bin/env python3
"""A Hub whose results log what becomes of them."""

import io
import logging

import handles_goplugin
import handles_pb2


class File(io.BytesIO):
    def close(self):
        logging.info("the file is closed")


class Session(handles_goplugin.Session):
    def close(self, request, context):
        logging.info("the method Close has run")
        return handles_pb2.SessionCloseResponse()


class Hub(handles_goplugin.Hub):
    def trade(self, request, context):
        if getattr(request, "in").padding:
            logging.info("waiting")
            context.wait_cancelled()
        session = handles_goplugin.bind_session(Session())
        bundle = handles_pb2.Bundle(
            read_closer=context.share_reader(file),
            session=context.share_service(session, on_close=lambda: logging.info("the session is released")),
        )
        return handles_pb2.TradeResponse(result=bundle)


# The collector would close a file too, so this one is never garbage.
file = File()
handles_goplugin.serve_hub(Hub())
