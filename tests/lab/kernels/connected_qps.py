"""Holds as many RC QPs on the first RDMA device as its argument says, until it is ended. A tenth stay in RESET."""
import ctypes
import signal
import sys
from ctypes import POINTER, c_int, c_uint8, c_uint32, c_void_p

RC, INIT = 2, 1
STATE, ACCESS, PKEY_INDEX, PORT = 1, 8, 16, 32


class QpInitAttributes(ctypes.Structure):
    _fields_ = [("context", c_void_p), ("send_cq", c_void_p), ("receive_cq", c_void_p), ("srq", c_void_p),
                ("capabilities", c_uint32 * 5), ("type", c_int), ("signal_all", c_int)]


class QpAttributes(ctypes.Structure):
    _fields_ = [("state", c_int), ("before", c_uint8 * 125), ("port", c_uint8), ("after", c_uint8 * 14)]


def main() -> None:
    verbs = ctypes.CDLL("libibverbs.so.1", use_errno=True)

    def make(function: str, *arguments: object) -> c_void_p:
        verbs_function = getattr(verbs, function)
        verbs_function.restype = c_void_p
        made = verbs_function(*arguments)
        if not made:
            raise OSError(ctypes.get_errno(), function)
        return c_void_p(made)

    devices = ctypes.cast(make("ibv_get_device_list", None), POINTER(c_void_p))
    context = make("ibv_open_device", c_void_p(devices[0]))
    domain, queue = make("ibv_alloc_pd", context), make("ibv_create_cq", context, 1, None, None, 0)
    wanted = QpInitAttributes(None, queue, queue, None, (1, 1, 1, 1, 0), RC)
    initial = QpAttributes(state=INIT, port=1)
    for index in range(int(sys.argv[1])):
        qp = make("ibv_create_qp", domain, ctypes.byref(wanted))
        if index % 10 and (error := verbs.ibv_modify_qp(qp, ctypes.byref(initial), STATE | ACCESS | PKEY_INDEX | PORT)):
            raise OSError(error, "ibv_modify_qp")
    print("ready", flush=True)
    signal.pause()


if __name__ == "__main__":
    main()
