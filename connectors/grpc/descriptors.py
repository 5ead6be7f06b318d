"""Loading a gRPC server's descriptors, from a file or by reflection."""

from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError
from grpc_reflection.v1alpha.reflection_pb2 import ServerReflectionRequest, ServerReflectionResponse

from connectors.base import NotSent

_MAX_FILES = 2000
_TIMEOUT_S = 10


class InvalidDescriptors(NotSent):
    pass


class Descriptors:
    """Proto files with all their imports, and the services that they define."""

    def __init__(self, files: Iterable[FileDescriptorProto]) -> None:
        self.files = {file.name: file for file in files}
        pool = DescriptorPool()
        imports = {name: file.dependency for name, file in self.files.items()}
        missing = {name for names in imports.values() for name in names} - self.files.keys()
        try:
            for name in TopologicalSorter(imports).static_order():
                if name not in missing:
                    pool.Add(_without_imports(self.files[name], missing))
        except (TypeError, CycleError) as error:
            lack = f"lack '{min(missing)}'; protoc needs --include_imports" if missing else ""
            raise InvalidDescriptors(
                f"its descriptors {lack or f'are not valid: {error}'}", transient=False
            ) from None
        self.services: dict[str, ServiceDescriptor] = {
            service.full_name: service
            for name in self.files
            for service in pool.FindFileByName(name).services_by_name.values()
        }


def _without_imports(file: FileDescriptorProto, missing: set[str]) -> FileDescriptorProto:
    """Servers often lack the files that only define options, which no call needs."""
    if missing.isdisjoint(file.dependency):
        return file
    copy = FileDescriptorProto()
    copy.CopyFrom(file)
    kept = [name for name in file.dependency if name not in missing]
    public = [file.dependency[index] for index in file.public_dependency]
    copy.dependency[:] = kept
    copy.public_dependency[:] = [kept.index(name) for name in public if name in kept]
    del copy.weak_dependency[:]
    return copy


def from_file(path: str) -> Descriptors:
    try:
        return Descriptors(FileDescriptorSet.FromString(Path(path).read_bytes()).file)
    except (OSError, DecodeError):
        raise NotSent("its descriptor set cannot be read", transient=False) from None


class Reflection:
    def __init__(self, channel: grpc.aio.Channel, metadata: Sequence[tuple[str, str]]) -> None:
        self._channel, self._metadata = channel, tuple(metadata)
        self._revisions = ["v1", "v1alpha"]  # They differ only in name.

    async def services(self) -> list[str]:
        answer = await self._request(ServerReflectionRequest(list_services="*"))
        return [service.name for service in answer.list_services_response.service]

    async def describe_each(self, services: Iterable[str]) -> dict[str, Descriptors | str]:
        """Each service's descriptors, or the reason why they cannot be used."""
        described: dict[str, Descriptors | str] = {}
        for service in services:
            try:
                described[service] = await self.describe(service)
            except InvalidDescriptors as error:
                described[service] = str(error)
        return described

    async def describe(self, service: str) -> Descriptors:
        files: dict[str, FileDescriptorProto] = {}
        request = ServerReflectionRequest(file_containing_symbol=service)
        asked: set[str] = set()
        for _ in range(_MAX_FILES):
            answer = await self._request(request)
            for raw in answer.file_descriptor_response.file_descriptor_proto:
                file = FileDescriptorProto.FromString(raw)
                files[file.name] = file
            missing = {name for file in files.values() for name in file.dependency} - files.keys()
            if not (missing := missing - asked):
                break
            asked.add(name := min(missing))
            request = ServerReflectionRequest(file_by_filename=name)
        return Descriptors(files.values())

    async def _request(self, request: ServerReflectionRequest) -> ServerReflectionResponse:
        for revision in self._revisions:
            method = f"/grpc.reflection.{revision}.ServerReflection/ServerReflectionInfo"
            # On the wire this equals a stream of one request. With a real stream, the write could
            # race with an early status and turn it into INTERNAL.
            ask: Any = self._channel.unary_stream(method)
            call = ask(request.SerializeToString(), metadata=self._metadata, timeout=_TIMEOUT_S)
            try:
                async for raw in call:
                    self._revisions = [revision]
                    return ServerReflectionResponse.FromString(raw)
            except grpc.aio.AioRpcError as error:
                if (status := error.code().name) != "UNIMPLEMENTED":
                    transient = status not in ("UNAUTHENTICATED", "PERMISSION_DENIED")
                    raise NotSent(f"its reflection said {status}", transient=transient) from None
            finally:
                call.cancel()
        raise NotSent("it offers no reflection, so it needs a descriptor set", transient=False)
