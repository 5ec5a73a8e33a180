#!/usr/bin/env python3
"""The Finder of examples/wrap, from the .proto that goplugin wrap wrote."""

from collections import Counter

import search_goplugin
import search_pb2


class Finder(search_goplugin.Finder):
    def find(self, request, context):
        at = request.haystack.find(request.needle)
        return search_pb2.FindResponse(result1=at, result2=at >= 0)

    def index(self, request, context):
        if not request.docs:
            return search_pb2.IndexResponse(error=search_pb2.Error(sentinels=["search.ErrNoDocuments"]))
        words = Counter()
        for handle in request.docs:
            with context.open_reader(handle) as doc:
                words.update(doc.read().decode().split())
        return search_pb2.IndexResponse(result=search_pb2.Stats(words=words))


search_goplugin.serve_finder(Finder())
