// A client on grpc-go, with health checking on. Until its standard input ends, it makes calls and
// streams small messages. It exits with status 1 at the first that fails.
package main

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"

	"google.golang.org/grpc"
	_ "google.golang.org/grpc/health"
)

const messages = 50000

// rawCodec spares the client generated code.
type rawCodec struct{}

func (rawCodec) Name() string { return "proto" }

func (rawCodec) Marshal(value interface{}) ([]byte, error) { return *value.(*[]byte), nil }

func (rawCodec) Unmarshal(data []byte, value interface{}) error {
	*value.(*[]byte) = data
	return nil
}

func check(what string, err error) {
	if err != nil {
		log.Fatalf("%s: %v", what, err)
	}
}

func chat(channel *grpc.ClientConn, request []byte) {
	kind := &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}
	stream, err := channel.NewStream(context.Background(), kind, "/echo.Echo/Chat", grpc.ForceCodec(rawCodec{}))
	check("opening a stream", err)
	go func() {
		for sent := 0; sent < messages; sent++ {
			check("sending", stream.SendMsg(&request))
		}
		check("closing", stream.CloseSend())
	}()
	var reply []byte
	for received := 0; received < messages; received++ {
		check("receiving", stream.RecvMsg(&reply))
	}
	if err := stream.RecvMsg(&reply); err != io.EOF {
		log.Fatalf("ending a stream: %v", err)
	}
}

func main() {
	config := `{"loadBalancingPolicy": "round_robin", "healthCheckConfig": {"serviceName": ""}}`
	channel, err := grpc.Dial(os.Args[1], grpc.WithInsecure(), grpc.WithBlock(), grpc.WithDefaultServiceConfig(config))
	check("connecting", err)
	request := []byte("\x0a\x08ten byte")
	go func() {
		for {
			var reply []byte
			check("a call", channel.Invoke(context.Background(), "/echo.Echo/Say", &request, &reply, grpc.ForceCodec(rawCodec{})))
		}
	}()
	ended := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(ended)
	}()
	fmt.Println("connected")
	for {
		chat(channel, request)
		select {
		case <-ended:
			return
		default:
		}
	}
}
