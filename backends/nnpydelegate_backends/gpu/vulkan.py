"""Asks Vulkan for its devices, since the WebGPU provider tells neither their names nor whether they are real."""

import ctypes
import struct
from typing import NamedTuple

INSTANCE_CREATE_INFO = struct.pack("I60x", 1)  # a VkInstanceCreateInfo that asks for nothing
MOST_DEVICES = 32
PROPERTIES_SIZE = 2048  # more than a VkPhysicalDeviceProperties
TYPE_AND_NAME = struct.Struct("16xI256s")  # its first fields
TYPE_CPU = 4


class VulkanDevice(NamedTuple):
    name: str
    is_software: bool


def vulkan_devices() -> list[VulkanDevice]:
    """There are none without the loader or without a driver."""
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return []
    instance = ctypes.c_void_p()
    if vulkan.vkCreateInstance(ctypes.create_string_buffer(INSTANCE_CREATE_INFO), None, ctypes.byref(instance)):
        return []
    count, handles = ctypes.c_uint32(MOST_DEVICES), (ctypes.c_void_p * MOST_DEVICES)()
    failed = vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0
    devices = []
    for handle in handles[: 0 if failed else count.value]:
        properties = ctypes.create_string_buffer(PROPERTIES_SIZE)
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
        kind, name = TYPE_AND_NAME.unpack_from(properties)
        devices.append(VulkanDevice(name.partition(b"\0")[0].decode(errors="replace"), kind == TYPE_CPU))
    vulkan.vkDestroyInstance(instance, None)
    return devices
