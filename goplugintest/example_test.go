package goplugintest_test

import (
	"errors"
	"fmt"

	"github.com/goplugin/goplugin"
	greetv1 "github.com/goplugin/goplugin/examples/gen/greet/v1"
	"github.com/goplugin/goplugin/examples/gen/greet/v1/greetv1plugin"
	"github.com/goplugin/goplugin/goplugintest"
)

func ExampleLaunch() {
	t := new(fakeTB) // In a test, this is the *testing.T.
	defer t.finish()

	program := goplugintest.InProcess(greetv1plugin.BindGreeter(greeter{}))
	client, _ := goplugintest.Launch(t, greetv1plugin.GreeterSpec, program)

	reply, err := client.Greet(t.Context(), &greetv1.GreetRequest{Name: "Ada"})
	fmt.Println(reply.GetGreeting(), err)
	// Output: Hello, Ada! <nil>
}

func ExamplePlugin_Crash() {
	t := new(fakeTB) // In a test, this is the *testing.T.
	defer t.finish()

	// TestMain has given "greeter" to goplugintest.Main.
	client, plugin := goplugintest.Launch(t, greetv1plugin.GreeterSpec, goplugintest.Subprocess("greeter"))
	plugin.Crash()

	_, err := client.Greet(t.Context(), &greetv1.GreetRequest{Name: "Ada"})
	if crash, ok := errors.AsType[*goplugin.CrashError](err); ok {
		fmt.Println(crash.Plugin, "crashed")
	}
	// Output: greeter crashed
}
