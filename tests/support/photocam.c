/* A GenTL producer that serves RGB images as Bayer frames, for tests and benchmarks. It uses no threads and no network.
 *
 * PHOTOCAM_DIR names a directory that photocam.py creates:
 *   registers   the camera's registers, shared by mmap so that a test can read them, trigger a frame or inject a fault
 *   images.rgb  the source images, 8-bit RGB, concatenated. `Pan` moves the sensor across an image that is wider
 *   camera.xml  the GenApi description
 * photocam.py also generates registers.h, which defines the register indices. Other constants are GenTL's.
 */
#include <fcntl.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "registers.h"

typedef int32_t Status;
typedef void *Handle;

enum { OK = 0, NOT_IMPLEMENTED = -1003, RESOURCE_IN_USE = -1004, INVALID_PARAMETER = -1009, IO_ERROR = -1010,
       TIMED_OUT = -1011, NOT_AVAILABLE = -1014, BUFFER_TOO_SMALL = -1016 };
enum { TYPE_STRING = 1, TYPE_INT32 = 5, TYPE_UINT32 = 6, TYPE_UINT64 = 8, TYPE_POINTER = 10, TYPE_BOOL = 11,
       TYPE_SIZE = 12 };
enum { XML_ADDRESS = 0x10000, MAX_BUFFERS = 64, EVENT_NEW_BUFFER = 1 };

typedef struct { void *bytes; size_t length; } Mapping;
typedef struct {
    uint8_t *bytes;
    size_t length;
    void *user_data;
    uint64_t frame_id, timestamp_ns;
    bool is_incomplete;
} Buffer;
typedef struct { Buffer *items[MAX_BUFFERS]; size_t first, count; } Fifo;

static const struct { const char *serial, *model; } CAMERAS[] = {{"0042", "MER-125-30GC-P"}, {"0077", "OtherCam"}};

static Mapping registers, images, xml;
static volatile uint32_t *reg;
static Buffer buffers[MAX_BUFFERS];
static Fifo input_queue, output_queue;
static bool is_camera_open, is_streaming;
static uint64_t next_due_ns;
static uint32_t handled_pulse_count;
static char system_module, interface_module, device_module, remote_port, stream_module, buffer_event;

/* ---- The sensor ---- */

static uint64_t get_time_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void push_buffer(Fifo *fifo, Buffer *buffer) {
    fifo->items[(fifo->first + fifo->count++) % MAX_BUFFERS] = buffer;
}

static Buffer *pop_buffer(Fifo *fifo) {
    fifo->count--;
    return fifo->items[fifo->first++ % MAX_BUFFERS];
}

static size_t find_format_index(void) {
    size_t index = 0;
    while (PIXEL_FORMATS[index].code != reg[PixelFormat]) index++;
    return index;
}

static size_t compute_row_bytes(void) {
    return reg[Width] * (PIXEL_FORMATS[find_format_index()].bit_depth > 8 ? 2 : 1) + reg[RowPadding];
}

static float read_float(size_t index) {
    float value;
    memcpy(&value, (const void *)&reg[index], sizeof value);
    return value;
}

/* Maps each source level to its output level under the current illumination, exposure, gain and white balance. */
static void build_response_table(uint8_t levels[3][256]) {
    const float exposure_us = read_float(ExposureTime);
    const float ring_color[3] = {read_float(RingRed), 1, read_float(RingBlue)};
    const bool is_strobe_on = reg[LineSource] == LineSource_Strobe;
    const float flash_energy = is_strobe_on ? read_float(Flash) * fminf(exposure_us, read_float(FlashUs)) : 0;
    for (int channel = 0; channel < 3; channel++) {
        const float ring_light = (flash_energy + read_float(Dimmer) * exposure_us) * ring_color[channel];
        const float light = ring_light + read_float(AmbientRed + channel) * exposure_us;
        const float factor = light / 5000 * powf(10, read_float(Gain) / 20) * read_float(BalanceRatio + channel);
        for (int level = 0; level < 256; level++) {
            const float response = powf(fminf(1, powf(level / 255.f, 2.2f) * factor), 1 / read_float(Gamma));
            levels[channel][level] = reg[Optics] ? lroundf(255 * response) : level;
        }
    }
}

static void encode_bayer(const uint8_t *rgb, uint8_t *out) {
    const size_t width = reg[Width], height = reg[Height];
    const size_t stride = compute_row_bytes();
    const size_t format = find_format_index();
    const unsigned bit_depth = PIXEL_FORMATS[format].bit_depth;
    uint8_t levels[3][256];
    build_response_table(levels);
    for (size_t y = 0; y < height; y++, rgb += 3 * (size_t)reg[SourceImageWidth], out += stride) {
        const int *channel = PIXEL_FORMATS[format].channels + 2 * (y % 2);
        const int even = channel[0], odd = 3 + channel[1];
        for (size_t x = 0; x < width; x += 2) {
            const unsigned left = levels[even][rgb[3 * x + even]], right = levels[odd - 3][rgb[3 * x + odd]];
            if (bit_depth == 8) {
                out[x] = left;
                out[x + 1] = right;
            } else {
                const unsigned max_level = (1u << bit_depth) - 1;
                const uint16_t samples[2] = {left * max_level / 255, right * max_level / 255};
                memcpy(out + 2 * x, samples, sizeof samples);
            }
        }
    }
}

static void expose_frame(void) {
    const uint32_t frame_id = reg[Exposures]++;
    if (reg[Unplugged] || !input_queue.count) return; /* the frame is dropped, as by a real camera */
    Buffer *buffer = pop_buffer(&input_queue);
    const size_t image_bytes = 3 * (size_t)reg[SourceImageWidth] * reg[Height];
    const size_t image_index = frame_id / reg[FramesPerSourceImage] % (images.length / image_bytes);
    buffer->frame_id = frame_id;
    buffer->timestamp_ns = get_time_ns();
    buffer->is_incomplete = reg[DeliverIncomplete];
    const uint8_t *rgb = (uint8_t *)images.bytes + image_index * image_bytes + 3 * (size_t)reg[Pan];
    if (!buffer->is_incomplete) encode_bayer(rgb, buffer->bytes);
    push_buffer(&output_queue, buffer);
}

/* Exposes the frames that have become due since the last call. */
static void expose_due_frames(void) {
    if (!is_streaming) return;
    if (reg[TriggerMode] == TriggerMode_Off) {
        const float rate = read_float(AcquisitionFrameRate);
        for (const uint64_t now = get_time_ns(); next_due_ns <= now; next_due_ns += 1e9 / rate) expose_frame();
    } else if (reg[TriggerSource] == TriggerSource_Line0) {
        for (; handled_pulse_count != reg[Pulses]; handled_pulse_count++) expose_frame();
    }
}

/* ---- Results of GenTL's info functions, which all end in the same three parameters ---- */

#define INFO_PARAMETERS int32_t *type, void *out, size_t *size

static Status write_info(INFO_PARAMETERS, int32_t kind, const void *value, size_t length) {
    if (type) *type = kind;
    if (out && *size < length) return BUFFER_TOO_SMALL;
    if (out) memcpy(out, value, length);
    *size = length;
    return OK;
}

#define INFO_STRING(value) write_info(type, out, size, TYPE_STRING, value, strlen(value) + 1)
#define INFO_NUMBER(kind, c_type, value) write_info(type, out, size, kind, &(c_type){value}, sizeof(c_type))
#define INFO_SIZE(value) INFO_NUMBER(TYPE_SIZE, size_t, value)
#define INFO_BOOL(value) INFO_NUMBER(TYPE_BOOL, uint8_t, value)
#define INFO_UINT64(value) INFO_NUMBER(TYPE_UINT64, uint64_t, value)

static Status write_string(const char *text, char *out, size_t *size) {
    int32_t *type = NULL;
    return INFO_STRING(text);
}

static Status write_handle(Handle *out, void *module) {
    *out = module;
    return OK;
}

static Status write_count_of_one(uint32_t *count) {
    *count = 1;
    return OK;
}

/* ---- Library and system ---- */

static Mapping map_file(const char *file, bool writable) {
    char path[4096];
    struct stat info;
    snprintf(path, sizeof path, "%s/%s", getenv("PHOTOCAM_DIR"), file);
    const int descriptor = open(path, writable ? O_RDWR : O_RDONLY);
    if (descriptor < 0 || fstat(descriptor, &info)) return (Mapping){0};
    void *bytes = mmap(NULL, info.st_size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, descriptor, 0);
    close(descriptor);
    return (Mapping){bytes, info.st_size};
}

Status GCInitLib(void) {
    registers = map_file("registers", true);
    images = map_file("images.rgb", false);
    xml = map_file("camera.xml", false);
    reg = registers.bytes;
    is_camera_open = is_streaming = false;
    return registers.length && images.length && xml.length ? OK : IO_ERROR;
}

Status GCCloseLib(void) {
    munmap(registers.bytes, registers.length);
    munmap(images.bytes, images.length);
    munmap(xml.bytes, xml.length);
    return OK;
}

Status GCGetLastError(Status *code, char *out, size_t *size) {
    *code = IO_ERROR;
    return write_string("photocam", out, size);
}

Status GCGetInfo(int32_t command, INFO_PARAMETERS) {
    switch (command) {
        case 4: return INFO_STRING("Custom");                    /* transport */
        case 8: return INFO_NUMBER(TYPE_INT32, int32_t, 0);    /* ASCII */
        case 9: return INFO_NUMBER(TYPE_UINT32, uint32_t, 1);  /* GenTL 1.5 */
        case 10: return INFO_NUMBER(TYPE_UINT32, uint32_t, 5);
        default: return INFO_STRING("photocam");
    }
}

Status TLGetInfo(Handle system, int32_t command, INFO_PARAMETERS) { return GCGetInfo(command, type, out, size); }
Status TLOpen(Handle *out) { return write_handle(out, &system_module); }
Status TLClose(Handle system) { return OK; }
Status TLUpdateInterfaceList(Handle system, uint8_t *changed, uint64_t timeout_ms) { return OK; }
Status TLGetNumInterfaces(Handle system, uint32_t *count) { return write_count_of_one(count); }
Status TLGetInterfaceID(Handle system, uint32_t index, char *out, size_t *size) {
    return write_string("link", out, size);
}
Status TLOpenInterface(Handle system, const char *id, Handle *out) { return write_handle(out, &interface_module); }

/* ---- Interface and device ---- */

Status IFGetInfo(Handle interface, int32_t command, INFO_PARAMETERS) {
    return command == 2 ? INFO_STRING("Custom") : INFO_STRING("link");
}
Status TLGetInterfaceInfo(Handle system, const char *id, int32_t command, INFO_PARAMETERS) {
    return IFGetInfo(0, command, type, out, size);
}
Status IFClose(Handle interface) { return OK; }
Status IFUpdateDeviceList(Handle interface, uint8_t *changed, uint64_t timeout_ms) { return OK; }

Status IFGetNumDevices(Handle interface, uint32_t *count) {
    *count = reg[Unplugged] ? 0 : reg[CameraCount];
    return OK;
}

Status IFGetDeviceID(Handle interface, uint32_t index, char *out, size_t *size) {
    return write_string(CAMERAS[index].serial, out, size);
}

static uint32_t find_camera_index(const char *id) { return strcmp(id, CAMERAS[0].serial) != 0; }

Status IFGetDeviceInfo(Handle interface, const char *id, int32_t command, INFO_PARAMETERS) {
    switch (command) {
        case 2: return INFO_STRING(CAMERAS[find_camera_index(id)].model);
        case 3: return INFO_STRING("Custom");
        case 5: return INFO_NUMBER(TYPE_INT32, int32_t, 1); /* access: read and write */
        case 9: return INFO_UINT64(1000000000);               /* ticks per second */
        default: return INFO_STRING(id);
    }
}

Status IFOpenDevice(Handle interface, const char *id, int32_t access, Handle *out) {
    if (is_camera_open) return RESOURCE_IN_USE;
    is_camera_open = true;
    reg[OpenedCamera] = find_camera_index(id);
    return write_handle(out, &device_module);
}

Status DevGetInfo(Handle device, int32_t command, INFO_PARAMETERS) {
    return IFGetDeviceInfo(0, CAMERAS[reg[OpenedCamera]].serial, command, type, out, size);
}

Status DevClose(Handle device) {
    is_camera_open = is_streaming = false;
    return OK;
}

Status DevGetPort(Handle device, Handle *out) { return write_handle(out, &remote_port); }
Status DevGetNumDataStreams(Handle device, uint32_t *count) { return write_count_of_one(count); }
Status DevGetDataStreamID(Handle device, uint32_t index, char *out, size_t *size) {
    return write_string("stream", out, size);
}
Status DevOpenDataStream(Handle device, const char *id, Handle *out) { return write_handle(out, &stream_module); }

/* ---- Registers. harvesters requires a description for every module, so each returns the camera's. ---- */

Status GCGetNumPortURLs(Handle port, uint32_t *count) { return write_count_of_one(count); }

Status GCGetPortURLInfo(Handle port, uint32_t index, int32_t command, INFO_PARAMETERS) {
    char url[64];
    snprintf(url, sizeof url, "Local:camera.xml;%x;%zx", XML_ADDRESS, xml.length);
    return command == 0 ? INFO_STRING(url) : NOT_AVAILABLE;
}

Status GCGetPortInfo(Handle port, int32_t command, INFO_PARAMETERS) {
    switch (command) {
        case 5: case 7: case 8: return INFO_BOOL(true);   /* little-endian, readable, writable */
        case 6: case 9: case 10: return INFO_BOOL(false);
        default: return INFO_STRING("Device");
    }
}

Status GCReadPort(Handle port, uint64_t address, void *out, size_t *size) {
    if (reg[Unplugged]) return IO_ERROR;
    const Mapping *mapping = address >= XML_ADDRESS ? &xml : &registers;
    const size_t offset = address >= XML_ADDRESS ? address - XML_ADDRESS : address;
    if (offset + *size > mapping->length) return INVALID_PARAMETER;
    reg[PayloadSize] = compute_row_bytes() * reg[Height];
    memcpy(out, (char *)mapping->bytes + offset, *size);
    return OK;
}

Status GCWritePort(Handle port, uint64_t address, const void *value, size_t *size) {
    if (reg[Unplugged]) return IO_ERROR;
    if (address + *size > registers.length) return INVALID_PARAMETER;
    switch (address / sizeof *reg) {
        case AcquisitionStart:
            next_due_ns = get_time_ns();
            handled_pulse_count = reg[Pulses];
            is_streaming = true;
            break;
        case AcquisitionStop:
            is_streaming = false;
            break;
        case TriggerSoftware:
            if (is_streaming && reg[TriggerMode] == TriggerMode_On && reg[TriggerSource] == TriggerSource_Software) {
                expose_frame();
            }
            break;
        default:
            memcpy((char *)registers.bytes + address, value, *size);
    }
    return OK;
}

/* ---- The stream ---- */

Status GCRegisterEvent(Handle module, int32_t event, Handle *out) {
    return module == &stream_module && event == EVENT_NEW_BUFFER ? write_handle(out, &buffer_event) : NOT_IMPLEMENTED;
}

Status GCUnregisterEvent(Handle module, int32_t event) { return OK; }
Status EventKill(Handle event) { return OK; }

Status EventFlush(Handle event) {
    output_queue.count = 0;
    return OK;
}

Status EventGetInfo(Handle event, int32_t command, INFO_PARAMETERS) {
    switch (command) {
        case 0: return INFO_NUMBER(TYPE_INT32, int32_t, EVENT_NEW_BUFFER);
        case 1: return INFO_SIZE(output_queue.count);
        case 2: return INFO_UINT64(reg[Exposures]);
        default: return INFO_SIZE(2 * sizeof(Handle)); /* the size of an event's data */
    }
}

Status EventGetData(Handle event, void *out, size_t *size, uint64_t timeout_ms) {
    const uint64_t started_ns = get_time_ns();
    for (expose_due_frames(); !output_queue.count; expose_due_frames()) {
        if ((get_time_ns() - started_ns) / 1000000 >= timeout_ms) return TIMED_OUT;
        usleep(2000);
    }
    Buffer *buffer = pop_buffer(&output_queue);
    const Handle data[2] = {buffer, buffer->user_data};
    return write_info(NULL, out, size, 0, data, sizeof data);
}

Status DSGetInfo(Handle stream, int32_t command, INFO_PARAMETERS) {
    size_t announced_count = 0;
    for (size_t index = 0; index < MAX_BUFFERS; index++) announced_count += buffers[index].bytes != NULL;
    switch (command) {
        case 0: return INFO_STRING("stream");
        case 3: return INFO_SIZE(announced_count);
        case 4: return INFO_SIZE(input_queue.count);
        case 5: return INFO_SIZE(output_queue.count);
        case 8: return INFO_BOOL(is_streaming);
        case 9: return INFO_BOOL(false);         /* the camera, not the stream, defines the payload's size */
        case 10: return INFO_STRING("Custom");
        case 12: case 13: return INFO_SIZE(1);  /* minimum buffer count; alignment */
        default: return NOT_AVAILABLE;
    }
}

Status DSAnnounceBuffer(Handle stream, void *bytes, size_t length, void *user_data, Handle *out) {
    for (Buffer *buffer = buffers; buffer < buffers + MAX_BUFFERS; buffer++) {
        if (buffer->bytes) continue;
        *buffer = (Buffer){.bytes = bytes, .length = length, .user_data = user_data};
        return write_handle(out, buffer);
    }
    return RESOURCE_IN_USE;
}

Status DSRevokeBuffer(Handle stream, Buffer *buffer, void **bytes, void **user_data) {
    if (bytes) *bytes = buffer->bytes;
    if (user_data) *user_data = buffer->user_data;
    buffer->bytes = NULL;
    return OK;
}

Status DSQueueBuffer(Handle stream, Buffer *buffer) {
    expose_due_frames();
    push_buffer(&input_queue, buffer);
    return OK;
}

Status DSFlushQueue(Handle stream, int32_t operation) {
    input_queue.count = output_queue.count = 0;
    return OK;
}

Status DSStartAcquisition(Handle stream, int32_t flags, uint64_t frames) { return OK; }

Status DSStopAcquisition(Handle stream, int32_t flags) {
    is_streaming = false;
    return OK;
}

Status DSClose(Handle stream) {
    memset(buffers, 0, sizeof buffers);
    return DSFlushQueue(stream, 0);
}

Status DSGetBufferInfo(Handle stream, Buffer *buffer, int32_t command, INFO_PARAMETERS) {
    switch (command) {
        case 0: return INFO_NUMBER(TYPE_POINTER, Handle, buffer->bytes);
        case 1: case 9: case 27: return INFO_SIZE(buffer->length);
        case 2: return INFO_NUMBER(TYPE_POINTER, Handle, buffer->user_data);
        case 3: case 28: return INFO_UINT64(buffer->timestamp_ns);
        case 7: return INFO_BOOL(buffer->is_incomplete);
        case 8: return INFO_STRING("Custom");
        case 10: return INFO_SIZE(reg[Width]);
        case 11: case 22: return INFO_SIZE(reg[Height]);
        case 12: case 13: case 15: case 18: return INFO_SIZE(0); /* offsets, and padding below the image */
        case 14: return INFO_SIZE(reg[RowPadding]);
        case 16: return INFO_UINT64(buffer->frame_id);
        case 17: return INFO_BOOL(true);                          /* it holds an image */
        case 19: return INFO_SIZE(1);                            /* the payload is an image */
        case 20: return INFO_UINT64(reg[PixelFormat]);
        case 21: return INFO_UINT64(4);                             /* the format's code is PFNC's 32-bit one */
        case 30: return INFO_BOOL(false);                         /* no chunk data */
        default: return NOT_AVAILABLE;
    }
}

/* The loader requires these symbols, but harvesters never calls them on this producer. */
#define DEFINE_STUB(function) Status function(void) { return NOT_IMPLEMENTED; }
DEFINE_STUB(DevGetParentIF)
DEFINE_STUB(DSAllocAndAnnounceBuffer)
DEFINE_STUB(DSAnnounceCompositeBuffer)
DEFINE_STUB(DSGetBufferChunkData)
DEFINE_STUB(DSGetBufferID)
DEFINE_STUB(DSGetBufferPartInfo)
DEFINE_STUB(DSGetBufferSegmentInfo)
DEFINE_STUB(DSGetFlowInfo)
DEFINE_STUB(DSGetNumBufferParts)
DEFINE_STUB(DSGetNumBufferSegments)
DEFINE_STUB(DSGetNumFlows)
DEFINE_STUB(DSGetParentDev)
DEFINE_STUB(EventGetDataInfo)
DEFINE_STUB(GCGetPortURL)
DEFINE_STUB(GCReadPortStacked)
DEFINE_STUB(GCWritePortStacked)
DEFINE_STUB(IFGetParentTL)
