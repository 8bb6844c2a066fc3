from ..target import Target


class Vart(Target):
    name = "vart"
    summary = ""
    formats = ("xmodel",)
