package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"os/exec"

	benchv1 "github.com/goplugin/goplugin/interop/bench/gen/bench/v1"
)

// jsonLinesHost runs a script that answers each line of JSON on its standard input. It takes one
// caller at a time, and has no deadline, no TLS and no way to call back.
func jsonLinesHost(path string) *host {
	cmd := exec.Command(path)
	stdin, stdout := must(cmd.StdinPipe()), must(cmd.StdoutPipe())
	check(cmd.Start())
	requests, responses := json.NewEncoder(stdin), bufio.NewReader(stdout)
	type payload struct {
		Data []byte `json:"data"`
	}
	var request struct {
		ID     int     `json:"id"`
		Method string  `json:"method"`
		Params payload `json:"params"`
	}
	request.Method = "echo"
	echo := func(req *benchv1.Data) (*benchv1.Data, error) {
		request.ID++
		request.Params.Data = req.GetData()
		check(requests.Encode(&request))
		var response struct {
			ID     int     `json:"id"`
			Result payload `json:"result"`
		}
		err := json.Unmarshal(must(responses.ReadBytes('\n')), &response)
		expect(response.ID, request.ID)
		return &benchv1.Data{Data: response.Result.Data}, err
	}
	return &host{pid: cmd.Process.Pid, echo: echo, close: func() { check(errors.Join(stdin.Close(), cmd.Wait())) }}
}
