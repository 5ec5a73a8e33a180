package main

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"runtime"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"
	"google.golang.org/protobuf/proto"

	benchv1 "github.com/goplugin/goplugin/interop/bench/gen/bench/v1"
)

// wasmPlugin is the guest, compiled to machine code. A launch only makes an instance of it, which is Wasm's best case.
type wasmPlugin struct {
	runtime  wazero.Runtime
	compiled wazero.CompiledModule
}

func (b *bench) compileWasm(ctx context.Context) *wasmPlugin {
	build := exec.Command("go", "build", "-buildmode=c-shared", "-o", b.path("guest.wasm"), "github.com/goplugin/goplugin/interop/bench/guest")
	build.Env, build.Stderr = append(os.Environ(), "GOOS=wasip1", "GOARCH=wasm"), os.Stderr
	check(build.Run())
	r := wazero.NewRuntime(ctx)
	wasi_snapshot_preview1.MustInstantiate(ctx, r)
	read := func(ctx context.Context, guest api.Module, stack []uint64) {
		data := must(proto.Marshal(must(zeros{}.Read(ctx, &benchv1.Size{Size: int64(api.DecodeU32(stack[0]))}))))
		inBounds(guest.Memory().Write(uint32(stack[1]), data))
		stack[0] = uint64(len(data))
	}
	i32 := api.ValueTypeI32
	must(r.NewHostModuleBuilder("host").NewFunctionBuilder().
		WithGoModuleFunction(api.GoModuleFunc(read), []api.ValueType{i32, i32}, []api.ValueType{i32}).Export("read").Instantiate(ctx))
	return &wasmPlugin{r, must(r.CompileModule(ctx, must(os.ReadFile(b.path("guest.wasm")))))}
}

// instance takes one call at a time.
type instance struct {
	api.Module
	reserve, echo, ask api.Function
}

func (w *wasmPlugin) instantiate(ctx context.Context) *instance {
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions("_initialize")
	// A guest runs only during calls. Its concurrent collector can then stall, and its memory grows until it fails.
	config = config.WithEnv("GODEBUG", "gcstoptheworld=1")
	m := must(w.runtime.InstantiateModule(ctx, w.compiled, config))
	return &instance{m, m.ExportedFunction("reserve"), m.ExportedFunction("echo"), m.ExportedFunction("ask")}
}

func (i *instance) call(ctx context.Context, function api.Function) (*benchv1.Data, error) {
	result, reply := must(function.Call(ctx))[0], new(benchv1.Data)
	data, ok := i.Memory().Read(uint32(result>>32), uint32(result))
	inBounds(ok)
	return reply, proto.Unmarshal(data, reply)
}

// host makes further instances, up to one for each core, when callers compete.
func (w *wasmPlugin) host(ctx context.Context) *host {
	idle, unmade := make(chan *instance, runtime.NumCPU()), make(chan struct{}, runtime.NumCPU())
	with := func(use func(*instance) (*benchv1.Data, error)) (*benchv1.Data, error) {
		var i *instance
		select {
		case i = <-idle:
		default:
			select {
			case i = <-idle:
			case unmade <- struct{}{}:
				i = w.instantiate(ctx)
			}
		}
		defer func() { idle <- i }()
		return use(i)
	}
	return &host{
		echo: func(req *benchv1.Data) (*benchv1.Data, error) {
			return with(func(i *instance) (*benchv1.Data, error) {
				data := must(proto.Marshal(req))
				inBounds(i.Memory().Write(uint32(must(i.reserve.Call(ctx, uint64(len(data))))[0]), data))
				return i.call(ctx, i.echo)
			})
		},
		ask: func() (*benchv1.Data, error) {
			return with(func(i *instance) (*benchv1.Data, error) { return i.call(ctx, i.ask) })
		},
		close: func() {
			for range len(idle) {
				check((<-idle).Close(ctx))
			}
		},
	}
}

func inBounds(ok bool) {
	if !ok {
		check(errors.New("the Wasm plugin named memory that it does not have"))
	}
}
